{{- $name := include "slicegate.name" . }}
{{- $wideName := include "slicegate.clusterWideName" . }}
{{- $subjects := list (dict "kind" "ServiceAccount" "name" $name "namespace" (include "slicegate.namespace" .)) }}
# It owns the Services that the daemon makes, so they go with the release.
apiVersion: v1
kind: ServiceAccount
{{ include "slicegate.metadata" (list . "" dict) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $wideName | quote }}
  labels:
    {{- include "slicegate.labels" . | nindent 4 }}
rules:
  - { apiGroups: [""], resources: [pods, namespaces, nodes], verbs: [list, watch] }
  - { apiGroups: [""], resources: [services], verbs: [list, watch] }
  - { apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch] }
  - { apiGroups: [networking.k8s.io], resources: [servicecidrs], verbs: [list, watch] }
  - { apiGroups: [k8s.plugin.opnfv.org], resources: [networks, providernetworks], verbs: [list, watch] }
  - { apiGroups: [batch.sdewan.akraino.org], resources: ["*"], verbs: [list, watch] }
  - { apiGroups: [batch.sdewan.akraino.org], resources: ["*/status"], verbs: [patch] }
  - { apiGroups: [batch.sdewan.akraino.org], resources: [cnfstatuses], verbs: [create] }
  - { apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations], verbs: [list] }
  - { apiGroups: [networking.kubeslice.io], resources: [slices, slicegateways], verbs: [list] }
  - { apiGroups: [multicluster.x-k8s.io, networking.kubeslice.io], resources: [serviceexports, serviceimports], verbs: [list, watch] }
  - { apiGroups: [multicluster.x-k8s.io, networking.kubeslice.io], resources: [serviceexports/status], verbs: [patch] }
  - { apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list, watch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $wideName | quote }}
  labels:
    {{- include "slicegate.labels" . | nindent 4 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $wideName | quote }} }
subjects: {{ toJson $subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "slicegate.metadata" (list . "" dict) }}
rules:
  - { apiGroups: [""], resources: [services], verbs: [list, watch, create, patch, delete] }
  - { apiGroups: [""], resources: [secrets], resourceNames: [{{ printf "%s-state" $name | quote }}], verbs: [patch] }
  {{- with .Values.ipsecSecrets }}
  - { apiGroups: [""], resources: [secrets], resourceNames: {{ toJson . }}, verbs: [list, watch] }
  {{- end }}
  # A pod that is told to stop looks here whether the release has gone, and then withdraws its exports from the hub.
  - { apiGroups: [apps], resources: [deployments], resourceNames: [{{ $name | quote }}], verbs: [get] }
  {{- if include "slicegate.isPair" . }}
  # The active gateway labels its own pod and the other, which is what moves the Services.
  - { apiGroups: [""], resources: [pods], verbs: [patch] }
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "slicegate.metadata" (list . "" dict) }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name | quote }} }
subjects: {{ toJson $subjects }}
