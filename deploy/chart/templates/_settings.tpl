{{/* Takes a map, and gives it as JSON with its keys in lower case, as the daemon reads them in any case. */}}
{{- define "slicegate.lowerKeys" -}}
{{- $lowered := dict -}}
{{- if kindIs "map" . }}{{ range $key, $value := . }}{{ $_ := set $lowered (lower $key) $value }}{{ end }}{{ end -}}
{{- toJson $lowered -}}
{{- end -}}

{{/* A WAN with no metric is ranked by its place in the settings, and Helm sorts a map's keys: lte0 would outrank wan0. */}}
{{- define "slicegate.requireMetrics" -}}
{{- $wans := (include "slicegate.lowerKeys" .Values.settings | fromJson).wans -}}
{{- $enabled := list -}}
{{- $unranked := list -}}
{{- range $device, $written := ternary $wans dict (kindIs "map" $wans) -}}
  {{- $wan := include "slicegate.lowerKeys" $written | fromJson -}}
  {{- if not (has (lower (toString $wan.enabled)) (list "false" "no" "off" "0")) -}}
    {{- $enabled = append $enabled $device -}}
    {{- if not $wan.metric }}{{ $unranked = append $unranked $device }}{{ end -}}
  {{- end -}}
{{- end -}}
{{- if and $unranked (gt (len $enabled) 1) -}}
  {{- fail (printf "settings.wans: Helm sorts a map's keys, so the WANs would rank as %s, whatever order you wrote. Give a metric to %s (1 is the best), or pass the settings as text with --set-file." (join ", " $enabled) (join ", " $unranked)) -}}
{{- end -}}
{{- end -}}

{{/* As a JSON list: what the settings list under any slice's `namespaces`. */}}
{{- define "slicegate.namespacesInSettings" -}}
{{- $slices := (include "slicegate.settings" . | fromJson).slices -}}
{{- $found := list -}}
{{- range ternary $slices dict (kindIs "map" $slices) -}}
  {{- $listed := (include "slicegate.lowerKeys" . | fromJson).namespaces | default list -}}
  {{- range ternary $listed (list $listed) (kindIs "slice" $listed) -}}
    {{- if not (hasPrefix "kube-" (toString .)) }}{{ $found = append $found (trim (toString .)) }}{{ end -}}
  {{- end -}}
{{- end -}}
{{- $found | uniq | sortAlpha | toJson -}}
{{- end -}}
