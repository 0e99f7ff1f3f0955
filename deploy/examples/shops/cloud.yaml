# There is no WAN: tunnels come through a load balancer, by the pod's one network.
slices:
  red:
    expose: [{ address: 10.1.0.10, port: 80, to: "orders.retail.svc:8080" }]
