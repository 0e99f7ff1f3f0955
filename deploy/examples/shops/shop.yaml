# The same for every shop. The WANs have no nextHop, so each takes the router of its lease.
wans:
  net1: { name: fibre, uploadKbps: 100000, track: { targets: [203.0.113.1] } }
  net2: { name: lte, uploadKbps: 10000, metered: true, track: { targets: [203.0.113.1] } }
dialOnly: true
peers: [cloud]
hubOverWans: true
nameservers: [203.0.113.1]
