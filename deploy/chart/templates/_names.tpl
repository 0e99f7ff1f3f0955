{{/* The longest suffix must still fit in 63 characters. */}}
{{- define "slicegate.name" -}}
{{- $own := ternary .Release.Name (printf "%s-slicegate" .Release.Name) (contains "slicegate" .Release.Name) -}}
{{- (.Values.metadata).name | default $own | trunc 52 | trimSuffix "-" -}}
{{- end -}}

{{- define "slicegate.namespace" -}}
{{- (.Values.metadata).namespace | default .Release.Namespace -}}
{{- end -}}

{{/* For objects of the whole cluster, which releases in two namespaces must not share. */}}
{{- define "slicegate.clusterWideName" -}}
{{- printf "%s.%s" (include "slicegate.name" .) (include "slicegate.namespace" .) -}}
{{- end -}}

{{- define "slicegate.selector" -}}
app.kubernetes.io/name: slicegate
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "slicegate.labels" -}}
{{ include "slicegate.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service | quote }}
{{- end -}}

{{/* Takes the root, a suffix for the name, and more labels. */}}
{{- define "slicegate.metadata" -}}
{{- $root := index . 0 -}}
metadata:
  name: {{ printf "%s%s" (include "slicegate.name" $root) (index . 1) | quote }}
  namespace: {{ include "slicegate.namespace" $root | quote }}
  labels:
    {{- include "slicegate.labels" $root | nindent 4 }}
    {{- range $key, $value := index . 2 }}
    {{ $key | quote }}: {{ $value | quote }}
    {{- end }}
{{- end -}}

{{- define "slicegate.featureLabel" -}}
feature.node.kubernetes.io/slicegate
{{- end -}}
