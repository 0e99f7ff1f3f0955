{{/* As JSON. */}}
{{- define "slicegate.nodeSelector" -}}
{{- $selector := dict "kubernetes.io/os" "linux" -}}
{{- if kindIs "string" .Values.nodeSelector -}}
  {{- /* In icn-sdwan's chart, it is the value of this one label. */ -}}
  {{- $_ := set $selector "node-role.kubernetes.io/master" .Values.nodeSelector -}}
{{- else -}}
  {{- range $key, $value := omit (.Values.nodeSelector | default dict) "kubernetes.io/os" -}}
    {{- $_ := set $selector $key (toString $value) -}}
  {{- end -}}
{{- end -}}
{{- with .Values.labelName }}{{ $_ := set $selector . ($.Values.labelValue | default "") }}{{ end -}}
{{- if .Values.nodeFeatures }}{{ $_ := set $selector (include "slicegate.featureLabel" .) "true" }}{{ end -}}
{{- toJson $selector -}}
{{- end -}}

{{/*
As JSON. Kubernetes takes up to 50 s to call a node dead, and by default leaves its pods there for 5 minutes more.
A toleration in the values that covers one of these taints replaces ours.
*/}}
{{- define "slicegate.tolerations" -}}
{{- $given := .Values.tolerations | default list -}}
{{- $all := $given -}}
{{- range $taint := list "node.kubernetes.io/not-ready" "node.kubernetes.io/unreachable" -}}
  {{- $isCovered := false -}}
  {{- range $given -}}
    {{- if and (has (.key | default "") (list "" $taint)) (has (.effect | default "") (list "" "NoExecute")) -}}
      {{- $isCovered = true -}}
    {{- end -}}
  {{- end -}}
  {{- if not $isCovered -}}
    {{- $all = append $all (dict "key" $taint "operator" "Exists" "effect" "NoExecute" "tolerationSeconds" 5) -}}
  {{- end -}}
{{- end -}}
{{- toJson $all -}}
{{- end -}}
