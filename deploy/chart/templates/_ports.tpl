{{/* Not empty if the values give the pod a WAN, on which peers reach it without a Service. */}}
{{- define "slicegate.hasWan" -}}
{{- $settings := include "slicegate.settings" . | fromJson -}}
{{- if or $settings.wans .Values.mwan3 .Values.nfn .Values.dhcp }}true{{ end -}}
{{- range .Values.networks }}
  {{- if and (kindIs "map" .) (or (hasKey . "next-hop") (hasKey . "default-route")) }}true{{ end -}}
{{- end -}}
{{- end -}}

{{/* As JSON: the settings, whether given as a map or as text, with their top keys in lower case. */}}
{{- define "slicegate.settings" -}}
{{- $settings := .Values.settings -}}
{{- if kindIs "string" $settings }}{{ $settings = fromYaml $settings }}{{ end -}}
{{- include "slicegate.lowerKeys" $settings -}}
{{- end -}}

{{/*
As a JSON list of {port, protocol}: where the gateways in the pairSecret listen. It is empty if Helm has no cluster to
ask, as under `helm template`. The files of Secrets are not decoded.
*/}}
{{- define "slicegate.pairedPorts" -}}
{{- $only := (include "slicegate.settings" . | fromJson).onlyslices -}}
{{- if kindIs "string" $only }}{{ $only = list $only }}{{ end -}}
{{- $ports := list -}}
{{- range $file, $encoded := (lookup "v1" "Secret" (include "slicegate.namespace" .) .Values.pairSecret).data -}}
  {{- if and (regexMatch "\\.ya?ml$" $file) (not (hasSuffix ".secrets.yaml" $file)) -}}
    {{- range regexSplit "(?m)^---" (b64dec $encoded) -1 -}}
      {{- $spec := (fromYaml .).spec | default dict -}}
      {{- $local := $spec.localGatewayConfig | default dict -}}
      {{- $isOurs := and (has $.Values.cluster (list "" $local.clusterName)) (or (not $only) (has $spec.sliceName $only)) -}}
      {{- if and $isOurs (eq (toString $spec.gatewayHostType) "Server") -}}
        {{- range $local.nodePorts -}}
          {{- $ports = append $ports (dict "port" (int .) "protocol" (upper ($spec.gatewayProtocol | default "UDP"))) -}}
        {{- end -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- toJson $ports -}}
{{- end -}}

{{/* As a JSON list of {port, protocol}: the ports of the chart's Service. They are those in the values, and the Secret's. */}}
{{- define "slicegate.servicePorts" -}}
{{- $service := .Values.service | default dict -}}
{{- $ports := list -}}
{{- range $service.ports -}}
  {{- $ends := ternary (splitList "-" (toString .)) (list .) (kindIs "string" .) -}}
  {{- $first := int (first $ends) -}}
  {{- $last := int (last $ends) -}}
  {{- if or (gt $first $last) (lt $first 1) (gt $last 65535) (gt (sub $last $first) 2000) -}}
    {{- fail (printf "service.ports: expected a port, or a range of up to 2,000 such as 30100-30199, got %v." .) -}}
  {{- end -}}
  {{- range untilStep $first (int (add1 $last)) 1 -}}
    {{- $ports = append $ports (dict "port" . "protocol" (upper $service.protocol)) -}}
  {{- end -}}
{{- end -}}
{{- $finds := toString $service.findPorts -}}
{{- $finds = or (eq $finds "true") (and (eq $finds "auto") (not (include "slicegate.hasWan" .))) -}}
{{- if and .Values.pairSecret $finds -}}
  {{- $ports = concat $ports (include "slicegate.pairedPorts" . | fromJsonArray) -}}
{{- end -}}
{{- toJson $ports -}}
{{- end -}}
