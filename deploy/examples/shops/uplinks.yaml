# A shop's two uplinks, as Multus networks. They have no IPAM, as the pod's own DHCP clients lease the addresses.
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata: { name: fibre }
spec:
  config: '{ "cniVersion": "0.3.1", "type": "macvlan", "master": "enp1s0", "ipam": {} }'
---
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata: { name: lte }
spec:
  # A modem passes only its own MAC, so the pod takes the device itself.
  config: '{ "cniVersion": "0.3.1", "type": "host-device", "device": "wwan0" }'
