# For clusters that do not run KubeSlice's controller. Do not apply these over its own CRDs.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: workerslicegateways.worker.kubeslice.io }
spec:
  group: worker.kubeslice.io
  scope: Namespaced
  names: { kind: WorkerSliceGateway, plural: workerslicegateways }
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: { status: {} }
      additionalPrinterColumns:
        - { name: Role, type: string, jsonPath: .spec.gatewayHostType }
        - { name: State, type: string, jsonPath: .status.state }
        - { name: Peer, type: string, jsonPath: .status.peer }
        - { name: WAN, type: string, jsonPath: .status.activeWan }
        - { name: Heartbeat, type: date, jsonPath: .status.heartbeat }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                sliceName: { type: string }
                gatewayType: { type: string, enum: [OpenVPN, Wireguard] }
                gatewayHostType: { type: string, enum: [Server, Client] }
                gatewayConnectivityType: { type: string, enum: [NodePort, LoadBalancer] }
                gatewayProtocol: { type: string, enum: [UDP, TCP] }
                gatewayNumber: { type: integer }
                routeEntireSliceSubnet: { type: boolean }
                gatewayCredentials: { type: object, properties: { secretName: { type: string } } }
                localGatewayConfig:
                  type: object
                  properties:
                    clusterName: { type: string }
                    gatewayName: { type: string }
                    gatewaySubnet: { type: string }
                    vpnIp: { type: string }
                    nodeIp: { type: string }
                    nodeIps: { type: array, items: { type: string } }
                    loadBalancerIps: { type: array, items: { type: string } }
                    nodePort: { type: integer }
                    nodePorts: { type: array, items: { type: integer } }
                  required: [clusterName, gatewayName, gatewaySubnet, vpnIp]
                remoteGatewayConfig:
                  type: object
                  properties:
                    clusterName: { type: string }
                    gatewayName: { type: string }
                    gatewaySubnet: { type: string }
                    vpnIp: { type: string }
                    nodeIp: { type: string }
                    nodeIps: { type: array, items: { type: string } }
                    loadBalancerIps: { type: array, items: { type: string } }
                    nodePort: { type: integer }
                    nodePorts: { type: array, items: { type: integer } }
                  required: [clusterName, gatewayName, gatewaySubnet, vpnIp]
              required: [sliceName, gatewayHostType, localGatewayConfig, remoteGatewayConfig]
            status:
              type: object
              properties:
                state: { type: string }
                observedGeneration: { type: integer }
                peer: { type: string }
                activeWan: { type: string }
                connectionState: { type: string }
                reason: { type: string }
                message: { type: string }
                lastTransitionTime: { type: string, format: date-time }
                heartbeat: { type: string, format: date-time }
                staleAfterSeconds: { type: integer }
                conditions:
                  type: array
                  items:
                    type: object
                    properties:
                      type: { type: string }
                      status: { type: string }
                      reason: { type: string }
                      message: { type: string }
                      observedGeneration: { type: integer }
                      lastTransitionTime: { type: string, format: date-time }
                paths:
                  type: array
                  items:
                    type: object
                    properties:
                      id: { type: integer }
                      state: { type: string }
                      active: { type: boolean }
                      wan: { type: string }
                wans:
                  type: array
                  items: { type: object, properties: { name: { type: string }, state: { type: string } } }
                problems: { type: array, items: { type: string } }
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: workersliceconfigs.worker.kubeslice.io }
spec:
  group: worker.kubeslice.io
  scope: Namespaced
  names: { kind: WorkerSliceConfig, plural: workersliceconfigs }
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: { status: {} }
      additionalPrinterColumns:
        - { name: Subnet, type: string, jsonPath: .spec.sliceSubnet }
        - { name: Health, type: string, jsonPath: .status.sliceHealth.sliceHealthStatus }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                sliceName: { type: string }
                sliceSubnet: { type: string }
                clusterSubnetCIDR: { type: string }
                qosProfileDetails:
                  type: object
                  properties:
                    bandwidthCeilingKbps: { type: integer }
                    bandwidthGuaranteedKbps: { type: integer }
                    priority: { type: integer }
                    dscpClass: { type: string }
                    queueType: { type: string }
                    tcType: { type: string }
              required: [sliceName, sliceSubnet]
              x-kubernetes-preserve-unknown-fields: true
            status:
              type: object
              properties:
                connectedAppPods:
                  type: array
                  items:
                    type: object
                    properties:
                      podName: { type: string }
                      podNamespace: { type: string }
                      podIp: { type: string }
                      nsmIp: { type: string }
                      nsmInterface: { type: string }
                onboardedAppNamespaces: { type: array, items: { type: object, properties: { name: { type: string } } } }
                sliceHealth:
                  type: object
                  properties:
                    sliceHealthStatus: { type: string }
                    lastUpdated: { type: string, format: date-time }
                    componentStatuses:
                      type: array
                      items:
                        type: object
                        properties: { component: { type: string }, componentHealthStatus: { type: string } }
