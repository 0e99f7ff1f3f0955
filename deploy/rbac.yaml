# All that the gateway asks of its own cluster. Bind the ClusterRole, and the Role in the pod's namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: slicegate }
rules:
  - { apiGroups: [""], resources: [pods, namespaces, nodes], verbs: [list, watch] }
  - { apiGroups: [""], resources: [services], verbs: [list, watch] }
  - { apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch] }
  - { apiGroups: [networking.k8s.io], resources: [servicecidrs], verbs: [list, watch] }
  - { apiGroups: [k8s.plugin.opnfv.org], resources: [networks, providernetworks], verbs: [list, watch] }
  - { apiGroups: [batch.sdewan.akraino.org], resources: ["*"], verbs: [list, watch] }
  - { apiGroups: [batch.sdewan.akraino.org], resources: ["*/status"], verbs: [patch] }
  - { apiGroups: [batch.sdewan.akraino.org], resources: [cnfstatuses], verbs: [create] }
  - {
      apiGroups: [admissionregistration.k8s.io],
      resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations],
      verbs: [list],
    }
  - { apiGroups: [networking.kubeslice.io], resources: [slices, slicegateways], verbs: [list] }
  - {
      apiGroups: [multicluster.x-k8s.io, networking.kubeslice.io],
      resources: [serviceexports, serviceimports],
      verbs: [list, watch],
    }
  - { apiGroups: [multicluster.x-k8s.io, networking.kubeslice.io], resources: [serviceexports/status], verbs: [patch] }
  - { apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list, watch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: slicegate }
rules:
  - { apiGroups: [""], resources: [services], verbs: [list, watch, create, patch, delete] }
---
# All that it asks of a hub, in the project's namespace. KubeSlice's own worker Role already allows this.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: slicegate-hub }
rules:
  - { apiGroups: [worker.kubeslice.io], resources: [workerslicegateways], verbs: [list, watch, patch] }
  - { apiGroups: [worker.kubeslice.io], resources: [workersliceconfigs], verbs: [list, watch, patch] }
  - {
      apiGroups: [worker.kubeslice.io],
      resources: [workerslicegateways/status, workersliceconfigs/status],
      verbs: [patch],
    }
  - { apiGroups: [controller.kubeslice.io], resources: [clusters], verbs: [list, watch, patch] }
  - { apiGroups: [controller.kubeslice.io], resources: [clusters/status], verbs: [patch] }
  - { apiGroups: [controller.kubeslice.io], resources: [vpnkeyrotations], verbs: [list, watch] }
  - { apiGroups: [controller.kubeslice.io], resources: [vpnkeyrotations/status], verbs: [patch] }
  - {
      apiGroups: [worker.kubeslice.io],
      resources: [workerslicegwrecyclers],
      verbs: [list, watch, create, patch, delete],
    }
  - { apiGroups: [worker.kubeslice.io], resources: [workerslicegwrecyclers/status], verbs: [patch] }
  - { apiGroups: [worker.kubeslice.io], resources: [workerserviceimports], verbs: [list, watch, patch] }
  - {
      apiGroups: [controller.kubeslice.io],
      resources: [serviceexportconfigs],
      verbs: [list, watch, create, patch, delete],
    }
  - { apiGroups: [""], resources: [secrets], verbs: [list, watch] }
  - { apiGroups: [""], resources: [events], verbs: [create] }
---
# All that it writes in a slice's namespace. Bind this with a RoleBinding in each, which covers only that namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: slicegate-imports }
rules:
  - { apiGroups: [""], resources: [services], verbs: [create, patch, delete] }
  - { apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [create, patch, delete] }
  - {
      apiGroups: [multicluster.x-k8s.io, networking.kubeslice.io],
      resources: [serviceimports],
      verbs: [create, patch, delete],
    }
  - { apiGroups: [multicluster.x-k8s.io, networking.kubeslice.io], resources: [serviceimports/status], verbs: [patch] }
  - { apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [create, patch, delete] }
  - { apiGroups: [""], resources: [namespaces], verbs: [patch] }
