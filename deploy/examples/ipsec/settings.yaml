wans:
  # The targets are hosts beyond the providers that answer ping.
  eth0: { metric: 1, track: { targets: [203.0.113.1, 203.0.113.2] } }
  eth1: { metric: 2, track: { targets: [203.0.113.1, 203.0.113.2] } }
lans: [eth2]
