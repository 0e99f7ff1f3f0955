# For clusters that do not run the SDEWAN controller. The gateway checks each spec, and says what is wrong in its status.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: mwan3policies.batch.sdewan.akraino.org }
spec:
  group: batch.sdewan.akraino.org
  scope: Namespaced
  names: { kind: Mwan3Policy, plural: mwan3policies }
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: { status: {} }
      additionalPrinterColumns:
        - { name: State, type: string, jsonPath: .status.state }
        - { name: Message, type: string, jsonPath: .status.message }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: { type: object, x-kubernetes-preserve-unknown-fields: true }
            status:
              type: object
              properties:
                state: { type: string }
                message: { type: string }
                appliedGeneration: { type: integer }
                appliedTime: { type: string, format: date-time }
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: mwan3rules.batch.sdewan.akraino.org }
spec:
  group: batch.sdewan.akraino.org
  scope: Namespaced
  names: { kind: Mwan3Rule, plural: mwan3rules }
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: { status: {} }
      additionalPrinterColumns:
        - { name: State, type: string, jsonPath: .status.state }
        - { name: Message, type: string, jsonPath: .status.message }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: { type: object, x-kubernetes-preserve-unknown-fields: true }
            status:
              type: object
              properties:
                state: { type: string }
                message: { type: string }
                appliedGeneration: { type: integer }
                appliedTime: { type: string, format: date-time }
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: cnfroutes.batch.sdewan.akraino.org }
spec:
  group: batch.sdewan.akraino.org
  scope: Namespaced
  names: { kind: CNFRoute, plural: cnfroutes }
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: { status: {} }
      additionalPrinterColumns:
        - { name: State, type: string, jsonPath: .status.state }
        - { name: Message, type: string, jsonPath: .status.message }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: { type: object, x-kubernetes-preserve-unknown-fields: true }
            status:
              type: object
              properties:
                state: { type: string }
                message: { type: string }
                appliedGeneration: { type: integer }
                appliedTime: { type: string, format: date-time }
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: cnfrouterules.batch.sdewan.akraino.org }
spec:
  group: batch.sdewan.akraino.org
  scope: Namespaced
  names: { kind: CNFRouteRule, plural: cnfrouterules }
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: { status: {} }
      additionalPrinterColumns:
        - { name: State, type: string, jsonPath: .status.state }
        - { name: Message, type: string, jsonPath: .status.message }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: { type: object, x-kubernetes-preserve-unknown-fields: true }
            status:
              type: object
              properties:
                state: { type: string }
                message: { type: string }
                appliedGeneration: { type: integer }
                appliedTime: { type: string, format: date-time }
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: cnfnats.batch.sdewan.akraino.org }
spec:
  group: batch.sdewan.akraino.org
  scope: Namespaced
  names: { kind: CNFNAT, plural: cnfnats }
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: { status: {} }
      additionalPrinterColumns:
        - { name: State, type: string, jsonPath: .status.state }
        - { name: Message, type: string, jsonPath: .status.message }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: { type: object, x-kubernetes-preserve-unknown-fields: true }
            status:
              type: object
              properties:
                state: { type: string }
                message: { type: string }
                appliedGeneration: { type: integer }
                appliedTime: { type: string, format: date-time }
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: cnfservices.batch.sdewan.akraino.org }
spec:
  group: batch.sdewan.akraino.org
  scope: Namespaced
  names: { kind: CNFService, plural: cnfservices }
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: { status: {} }
      additionalPrinterColumns:
        - { name: Address, type: string, jsonPath: .status.sip }
        - { name: Message, type: string, jsonPath: .status.message }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: { type: object, x-kubernetes-preserve-unknown-fields: true }
            status:
              type: object
              properties:
                sip: { type: string }
                port: { type: string }
                dport: { type: string }
                message: { type: string }
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: cnflocalservices.batch.sdewan.akraino.org }
spec:
  group: batch.sdewan.akraino.org
  scope: Namespaced
  names: { kind: CNFLocalService, plural: cnflocalservices }
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: { status: {} }
      additionalPrinterColumns:
        - { name: Address, type: string, jsonPath: .status.localip }
        - { name: Message, type: string, jsonPath: .status.message }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: { type: object, x-kubernetes-preserve-unknown-fields: true }
            status:
              type: object
              properties:
                localip: { type: string }
                localport: { type: string }
                remoteips: { type: array, items: { type: string } }
                remoteport: { type: string }
                message: { type: string }
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: cnfhubsites.batch.sdewan.akraino.org }
spec:
  group: batch.sdewan.akraino.org
  scope: Namespaced
  names: { kind: CNFHubSite, plural: cnfhubsites }
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: { status: {} }
      additionalPrinterColumns:
        - { name: Type, type: string, jsonPath: .status.type }
        - { name: Subnet, type: string, jsonPath: .status.subnet }
        - { name: Message, type: string, jsonPath: .status.message }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: { type: object, x-kubernetes-preserve-unknown-fields: true }
            status:
              type: object
              properties:
                type: { type: string }
                remoteips: { type: array, items: { type: string } }
                subnet: { type: string }
                hubip: { type: string }
                devicepip: { type: string }
                message: { type: string }
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: sdewanapplications.batch.sdewan.akraino.org }
spec:
  group: batch.sdewan.akraino.org
  scope: Namespaced
  names: { kind: SdewanApplication, plural: sdewanapplications }
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: { status: {} }
      additionalPrinterColumns:
        - { name: State, type: string, jsonPath: .status.state }
        - { name: Message, type: string, jsonPath: .status.message }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: { type: object, x-kubernetes-preserve-unknown-fields: true }
            status:
              type: object
              properties:
                state: { type: string }
                message: { type: string }
                appliedGeneration: { type: integer }
                appliedTime: { type: string, format: date-time }
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: firewallzones.batch.sdewan.akraino.org }
spec:
  group: batch.sdewan.akraino.org
  scope: Namespaced
  names: { kind: FirewallZone, plural: firewallzones }
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: { status: {} }
      additionalPrinterColumns:
        - { name: State, type: string, jsonPath: .status.state }
        - { name: Message, type: string, jsonPath: .status.message }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: { type: object, x-kubernetes-preserve-unknown-fields: true }
            status:
              type: object
              properties:
                state: { type: string }
                message: { type: string }
                appliedGeneration: { type: integer }
                appliedTime: { type: string, format: date-time }
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: firewallforwardings.batch.sdewan.akraino.org }
spec:
  group: batch.sdewan.akraino.org
  scope: Namespaced
  names: { kind: FirewallForwarding, plural: firewallforwardings }
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: { status: {} }
      additionalPrinterColumns:
        - { name: State, type: string, jsonPath: .status.state }
        - { name: Message, type: string, jsonPath: .status.message }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: { type: object, x-kubernetes-preserve-unknown-fields: true }
            status:
              type: object
              properties:
                state: { type: string }
                message: { type: string }
                appliedGeneration: { type: integer }
                appliedTime: { type: string, format: date-time }
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: firewallrules.batch.sdewan.akraino.org }
spec:
  group: batch.sdewan.akraino.org
  scope: Namespaced
  names: { kind: FirewallRule, plural: firewallrules }
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: { status: {} }
      additionalPrinterColumns:
        - { name: State, type: string, jsonPath: .status.state }
        - { name: Message, type: string, jsonPath: .status.message }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: { type: object, x-kubernetes-preserve-unknown-fields: true }
            status:
              type: object
              properties:
                state: { type: string }
                message: { type: string }
                appliedGeneration: { type: integer }
                appliedTime: { type: string, format: date-time }
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: networkfirewallrules.batch.sdewan.akraino.org }
spec:
  group: batch.sdewan.akraino.org
  scope: Namespaced
  names: { kind: NetworkFirewallRule, plural: networkfirewallrules }
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: { status: {} }
      additionalPrinterColumns:
        - { name: State, type: string, jsonPath: .status.state }
        - { name: Message, type: string, jsonPath: .status.message }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: { type: object, x-kubernetes-preserve-unknown-fields: true }
            status:
              type: object
              properties:
                state: { type: string }
                message: { type: string }
                appliedGeneration: { type: integer }
                appliedTime: { type: string, format: date-time }
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: firewallsnats.batch.sdewan.akraino.org }
spec:
  group: batch.sdewan.akraino.org
  scope: Namespaced
  names: { kind: FirewallSNAT, plural: firewallsnats }
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: { status: {} }
      additionalPrinterColumns:
        - { name: State, type: string, jsonPath: .status.state }
        - { name: Message, type: string, jsonPath: .status.message }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: { type: object, x-kubernetes-preserve-unknown-fields: true }
            status:
              type: object
              properties:
                state: { type: string }
                message: { type: string }
                appliedGeneration: { type: integer }
                appliedTime: { type: string, format: date-time }
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: firewalldnats.batch.sdewan.akraino.org }
spec:
  group: batch.sdewan.akraino.org
  scope: Namespaced
  names: { kind: FirewallDNAT, plural: firewalldnats }
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: { status: {} }
      additionalPrinterColumns:
        - { name: State, type: string, jsonPath: .status.state }
        - { name: Message, type: string, jsonPath: .status.message }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: { type: object, x-kubernetes-preserve-unknown-fields: true }
            status:
              type: object
              properties:
                state: { type: string }
                message: { type: string }
                appliedGeneration: { type: integer }
                appliedTime: { type: string, format: date-time }
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: ipsecproposals.batch.sdewan.akraino.org }
spec:
  group: batch.sdewan.akraino.org
  scope: Namespaced
  names: { kind: IpsecProposal, plural: ipsecproposals }
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: { status: {} }
      additionalPrinterColumns:
        - { name: State, type: string, jsonPath: .status.state }
        - { name: Message, type: string, jsonPath: .status.message }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: { type: object, x-kubernetes-preserve-unknown-fields: true }
            status:
              type: object
              properties:
                state: { type: string }
                message: { type: string }
                appliedGeneration: { type: integer }
                appliedTime: { type: string, format: date-time }
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: ipsechosts.batch.sdewan.akraino.org }
spec:
  group: batch.sdewan.akraino.org
  scope: Namespaced
  names: { kind: IpsecHost, plural: ipsechosts }
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: { status: {} }
      additionalPrinterColumns:
        - { name: State, type: string, jsonPath: .status.state }
        - { name: Message, type: string, jsonPath: .status.message }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: { type: object, x-kubernetes-preserve-unknown-fields: true }
            status:
              type: object
              properties:
                state: { type: string }
                message: { type: string }
                appliedGeneration: { type: integer }
                appliedTime: { type: string, format: date-time }
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: ipsecsites.batch.sdewan.akraino.org }
spec:
  group: batch.sdewan.akraino.org
  scope: Namespaced
  names: { kind: IpsecSite, plural: ipsecsites }
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: { status: {} }
      additionalPrinterColumns:
        - { name: State, type: string, jsonPath: .status.state }
        - { name: Message, type: string, jsonPath: .status.message }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: { type: object, x-kubernetes-preserve-unknown-fields: true }
            status:
              type: object
              properties:
                state: { type: string }
                message: { type: string }
                appliedGeneration: { type: integer }
                appliedTime: { type: string, format: date-time }
