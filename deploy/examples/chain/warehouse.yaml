wans:
  eth0: { track: { targets: [203.0.113.1] } }
lans: [lan0] # 172.21.0.1/16
slices:
  red:
    share: [{ subnet: 172.21.0.0/16 }]
    allow:
      - { from: 10.1.0.0/16, to: 172.21.0.10, port: 443 }
