{{- if include "slicegate.isPair" . }}
{{- include "slicegate.requirePairable" . }}
{{- $namespace := include "slicegate.namespace" . }}
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "slicegate.metadata" (list . "" dict) }}
spec:
  minAvailable: 1
  {{- if semverCompare ">=1.27-0" .Capabilities.KubeVersion.Version }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  {{- end }}
  selector:
    matchLabels:
      {{- include "slicegate.selector" . | nindent 6 }}
{{- if not (.Values.ha).keySecret }}
---
# An upgrade keeps the key, as two pods with different keys would both be active. Where Helm cannot read the old one,
# it renders another, which the API server then refuses.
apiVersion: v1
kind: Secret
{{ include "slicegate.metadata" (list . "-ha" dict) }}
type: Opaque
immutable: true
data:
  key: {{ ((lookup "v1" "Secret" $namespace (include "slicegate.keySecret" .)).data).key | default (randBytes 32 | b64enc) | quote }}
{{- end }}
{{- $hasPolicies := .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy" }}
{{- if and $hasPolicies (dig "admissionPolicy" true (.Values.ha | default dict)) }}
{{- $wideName := include "slicegate.clusterWideName" . }}
---
# A Role cannot name pods that are yet to be made, so this narrows its right to patch them.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $wideName | quote }}
  labels:
    {{- include "slicegate.labels" . | nindent 4 }}
spec:
  matchConstraints:
    namespaceSelector:
      matchLabels: { kubernetes.io/metadata.name: {{ $namespace | quote }} }
    resourceRules:
      - { apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods] }
  matchConditions:
    - name: gateway
      expression: request.userInfo.username == "system:serviceaccount:{{ $namespace }}:{{ include "slicegate.name" . }}"
  validations:
    - message: slicegate may change only the metadata of its own release's pods
      expression: >-
        {{- range $key, $value := include "slicegate.selector" . | fromYaml }}
        oldObject.metadata.?labels[?{{ quote $key }}].orValue("") == {{ quote $value }} &&
        {{- end }}
        object.spec == oldObject.spec
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $wideName | quote }}
  labels:
    {{- include "slicegate.labels" . | nindent 4 }}
spec:
  policyName: {{ $wideName | quote }}
  validationActions: [Deny]
{{- end }}
{{- end }}
