apiVersion: batch.sdewan.akraino.org/v1alpha1
kind: IpsecSite
metadata:
  name: cloud
  labels: { sdewanPurpose: shop }
  annotations: { slicegate/secret: cloud }
spec:
  type: VTI-based
  remote: 192.0.2.20
  authentication_method: psk
  local_identifier: shop.example.com
  crypto_proposal: []
  connections:
    # The tunnel takes any packet, and routes decide what is sent.
    - { name: any, conn_type: tunnel, mode: start, local_subnet: 0.0.0.0/0, remote_subnet: 0.0.0.0/0 }
---
apiVersion: batch.sdewan.akraino.org/v1alpha1
kind: CNFRoute
metadata:
  name: cloud
  labels: { sdewanPurpose: shop }
spec: { dst: 10.80.0.0/16, dev: vti_192.0.2.20 }
