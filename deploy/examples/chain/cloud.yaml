wans:
  eth0: { track: { targets: [203.0.113.1] } }
lans: [lan0] # 172.20.0.1/24
slices:
  red:
    share: [{ subnet: 172.20.0.0/24, as: 10.1.0.0/24 }]
    expose: [{ name: db.retail, port: 5432, to: "172.20.0.5:5432" }] # gives the database a name
    routes: { warehouse: [172.21.0.0/16] }
    transit: true
    peerCeilingKbps: { "*": 10000, warehouse: 50000 }
    allow:
      - { from: [10.1.0.0/16, warehouse], to: 10.1.0.5, port: 5432 }
      # What the cloud relays must be listed too. The site at the far end has its own list.
      - from: [10.1.0.0/16, warehouse]
        to: [10.1.2.0/23, 10.1.4.0/22, 10.1.8.0/21] # the subnets of up to 14 shops, and not the cloud's own
        port: 9100
      - { from: 10.1.0.0/16, to: 172.21.0.10, port: 443 }
