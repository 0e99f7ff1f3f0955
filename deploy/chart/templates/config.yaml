{{- include "slicegate.requireMetrics" . }}
{{- $settings := .Values.settings | default "" }}
apiVersion: v1
kind: ConfigMap
{{ include "slicegate.metadata" (list . "" dict) }}
data:
  {{- if kindIs "string" $settings }}
  settings.yaml: {{ toJson $settings }}
  {{- else }}
  settings.yaml: |
    {{- toYaml $settings | nindent 4 }}
  {{- end }}
  mwan3: {{ toJson .Values.mwan3 }}
  objects.yaml: |
    {{- dict "kind" "List" "items" (include "slicegate.objects" . | fromJsonArray) | toYaml | nindent 4 }}
---
# The daemon fills it. Made here, it goes with the release, and the daemon needs no right to create Secrets.
apiVersion: v1
kind: Secret
{{ include "slicegate.metadata" (list . "-state" dict) }}
type: Opaque
