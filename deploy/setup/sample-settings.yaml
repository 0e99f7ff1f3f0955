# The build checks these settings, so that V8's code cache holds the code that reads and resolves a site.
wans:
  net1: { name: fibre, nextHop: 192.0.2.1, uploadKbps: 100000, track: { targets: [203.0.113.1] } }
  net2: { name: lte, nextHop: 198.51.100.1, uploadKbps: 10000, metered: true, track: { targets: [203.0.113.1] } }
lans: [net3]
