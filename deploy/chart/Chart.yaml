apiVersion: v2
name: slicegate
description: Edge gateway with multi-WAN failover, KubeSlice tunnels and QoS in one pod
type: application
version: 0.4.0
appVersion: 0.4.0
keywords: [sd-wan, mwan3, kubeslice, openvpn, qos]
annotations:
  licenses: Apache-2.0
