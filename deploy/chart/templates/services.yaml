{{- $hasHub := or .Values.hub.secret .Values.hub.kubeconfigSecret }}
{{- $scope := (.Values.services).namespaces | default list }}
{{- if eq (toString $scope) "auto" }}
  {{- $scope = ternary "all" (include "slicegate.namespacesInSettings" . | fromJsonArray) (not (empty $hasHub)) }}
{{- end }}
{{- if $scope }}
{{- $name := printf "%s.imports" (include "slicegate.clusterWideName" .) }}
{{- $isAll := kindIs "string" $scope }}
{{- $binding := ternary "ClusterRoleBinding" "RoleBinding" $isAll }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name | quote }}
  labels:
    {{- include "slicegate.labels" . | nindent 4 }}
rules:
  - { apiGroups: [""], resources: [services], verbs: [create, patch, delete] }
  - { apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [create, patch, delete] }
  - { apiGroups: [multicluster.x-k8s.io, networking.kubeslice.io], resources: [serviceimports], verbs: [create, patch, delete] }
  - { apiGroups: [multicluster.x-k8s.io, networking.kubeslice.io], resources: [serviceimports/status], verbs: [patch] }
  - { apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [create, patch, delete] }
  - { apiGroups: [""], resources: [namespaces], verbs: [patch] }
  # The binding owns what the daemon writes under it, so that goes with the binding.
  - { apiGroups: [rbac.authorization.k8s.io], resources: [{{ lower $binding }}s], resourceNames: [{{ $name | quote }}], verbs: [get] }
{{- range ternary (list "") $scope $isAll }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $binding }}
metadata:
  name: {{ $name | quote }}
  {{- with . }}
  namespace: {{ . | quote }}
  {{- end }}
  labels:
    {{- include "slicegate.labels" $ | nindent 4 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name | quote }} }
subjects: {{ list (dict "kind" "ServiceAccount" "name" (include "slicegate.name" $) "namespace" (include "slicegate.namespace" $)) | toJson }}
{{- end }}
---
# `slicegate dns` prints the command that makes the cluster's CoreDNS ask here.
apiVersion: v1
kind: Service
{{ include "slicegate.metadata" (list . "-dns" dict) }}
spec:
  ipFamilies: [IPv4]
  {{- include "slicegate.serviceSelector" . | nindent 2 }}
  ports:
    - { name: dns, protocol: UDP, port: 53 }
    - { name: dns-tcp, protocol: TCP, port: 53 }
{{- end }}
