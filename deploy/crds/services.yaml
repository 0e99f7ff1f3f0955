# For clusters that lack the CRDs of the Multi-Cluster Services API. Do not apply these over that project's own.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: serviceexports.multicluster.x-k8s.io }
spec:
  group: multicluster.x-k8s.io
  scope: Namespaced
  names: { kind: ServiceExport, plural: serviceexports }
  versions:
    - name: v1alpha1
      served: true
      storage: false
      subresources: { status: {} }
      additionalPrinterColumns: &columns
        - { name: Valid, type: string, jsonPath: '.status.conditions[?(@.type=="Valid")].status' }
        - { name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status' }
        - { name: Conflict, type: string, jsonPath: '.status.conditions[?(@.type=="Conflict")].status' }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
      schema: &schema
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                exportedLabels: { type: object, additionalProperties: { type: string } }
                exportedAnnotations: { type: object, additionalProperties: { type: string } }
            status:
              type: object
              properties:
                conditions: { type: array, items: { type: object, x-kubernetes-preserve-unknown-fields: true } }
    - name: v1beta1
      served: true
      storage: true
      subresources: { status: {} }
      additionalPrinterColumns: *columns
      schema: *schema
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: serviceimports.multicluster.x-k8s.io }
spec:
  group: multicluster.x-k8s.io
  scope: Namespaced
  names: { kind: ServiceImport, plural: serviceimports }
  versions:
    - name: v1alpha1
      served: true
      storage: false
      subresources: { status: {} }
      additionalPrinterColumns: &columns
        - { name: Type, type: string, jsonPath: .spec.type }
        - { name: IP, type: string, jsonPath: .spec.ips }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
      schema: &schema
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [type, ports]
              properties:
                type: { type: string, enum: [ClusterSetIP, Headless] }
                ports:
                  type: array
                  items:
                    type: object
                    required: [port]
                    properties:
                      name: { type: string }
                      protocol: { type: string }
                      appProtocol: { type: string }
                      port: { type: integer }
                ips: { type: array, maxItems: 2, items: { type: string } }
                ipFamilies: { type: array, maxItems: 2, items: { type: string } }
                sessionAffinity: { type: string }
                sessionAffinityConfig:
                  type: object
                  properties: { clientIP: { type: object, properties: { timeoutSeconds: { type: integer } } } }
                internalTrafficPolicy: { type: string }
                trafficDistribution: { type: string }
            status:
              type: object
              properties:
                clusters: { type: array, items: { type: object, properties: { cluster: { type: string } } } }
                conditions: { type: array, items: { type: object, x-kubernetes-preserve-unknown-fields: true } }
    - name: v1beta1
      served: true
      storage: true
      subresources: { status: {} }
      additionalPrinterColumns: *columns
      schema: *schema
