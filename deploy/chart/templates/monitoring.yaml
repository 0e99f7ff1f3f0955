{{- $monitoring := .Values.monitoring }}
{{- $namespace := include "slicegate.namespace" . }}
{{- $name := include "slicegate.name" . }}
{{- if $monitoring.podMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "slicegate.metadata" (list . "" $monitoring.labels) }}
spec:
  selector:
    matchLabels:
      {{- include "slicegate.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - { port: health, path: /metrics, interval: 15s }
{{- end }}
{{- if $monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "slicegate.metadata" (list . "" $monitoring.labels) }}
spec:
  {{- /* A PodMonitor's job is its namespace and name. */}}
  {{- .Files.Get "files/alerts.yaml" | replace "JOB" (printf "%s/%s" $namespace $name) | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
{{ include "slicegate.metadata" (list . "-dashboard" (merge (dict "grafana_dashboard" "1") $monitoring.labels)) }}
data:
  slicegate.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
