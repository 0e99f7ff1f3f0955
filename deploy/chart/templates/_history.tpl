{{/* The mount of historyVolume. Each release has a folder there, and each of two replicas that of its node. */}}
{{- define "slicegate.historyMount" -}}
{{- $folder := printf "%s.%s" .Release.Namespace (include "slicegate.name" .) -}}
{{- if gt (dig "replicas" (.Values.replicas | default 1) (.Values.spec | default dict) | int) 1 -}}
  {{- $own := (.Values.affinity).podAntiAffinity -}}
  {{- if and (hasKey (.Values.affinity | default dict) "podAntiAffinity") (not ($own).requiredDuringSchedulingIgnoredDuringExecution) -}}
    {{- fail "historyVolume: two replicas on one node would write one file. Give affinity.podAntiAffinity a required rule that keeps them apart, or leave it out." -}}
  {{- end -}}
  {{- $folder = printf "%s.$(NODE_NAME)" $folder -}}
{{- end -}}
- { name: history, mountPath: /var/lib/slicegate-history, subPathExpr: {{ $folder | quote }} }
{{- end -}}
