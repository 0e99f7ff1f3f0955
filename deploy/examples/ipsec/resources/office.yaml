apiVersion: batch.sdewan.akraino.org/v1alpha1
kind: IpsecProposal
metadata:
  name: office
  labels: { sdewanPurpose: shop }
spec: { encryption_algorithm: aes256gcm16, hash_algorithm: sha384, dh_group: ecp384 }
---
apiVersion: batch.sdewan.akraino.org/v1alpha1
kind: IpsecSite
metadata:
  name: office
  labels: { sdewanPurpose: shop }
  annotations: { slicegate/secret: office }
spec:
  remote: 203.0.113.10
  authentication_method: psk
  # The shop's address changes with its WAN, so it goes by a name.
  local_identifier: shop.example.com
  remote_identifier: office.example.com
  crypto_proposal: [office]
  force_crypto_proposal: "1"
  connections:
    - name: lan
      conn_type: tunnel
      mode: start
      local_subnet: 192.168.10.0/24
      remote_subnet: 172.20.0.0/16
      crypto_proposal: [office]
