wans:
  eth0: { metric: 1 }
  eth1: { metric: 2 }
lans: [eth2]
