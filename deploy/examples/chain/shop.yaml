wans:
  fibre: { track: { targets: [203.0.113.1] } }
  lte: { metered: true, track: { targets: [203.0.113.1] } }
lans: [lan0] # 192.168.1.1/24
dns: { interfaces: [lan0] }
slices:
  red:
    share: [{ subnet: 192.168.1.0/24, as: 10.1.2.0/24 }] # shop1's subnet, as pair printed it
    routes: { warehouse: [172.21.0.0/16] }
    relay: cloud # pair has set this too. Here it also lets the warehouse's LAN fail over
    allow:
      - { from: [10.1.0.0/16, warehouse], to: 10.1.2.10, port: 9100 } # the till, in the same subnet
      - { from: cloud, to: gateway, port: [22, 8701] }
