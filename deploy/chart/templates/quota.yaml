{{- if and (hasPrefix "system-" (.Values.priorityClassName | default "")) (ne (include "slicegate.namespace" .) "kube-system") }}
# GKE admits a pod of a system class only where a quota covers that class. This one limits nothing.
apiVersion: v1
kind: ResourceQuota
{{ include "slicegate.metadata" (list . "" dict) }}
spec:
  scopeSelector:
    matchExpressions:
      - { scopeName: PriorityClass, operator: In, values: [{{ .Values.priorityClassName | quote }}] }
{{- end }}
