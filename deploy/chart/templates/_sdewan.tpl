{{/* What the values of SDEWAN's charts become. */}}

{{- define "slicegate.purpose" -}}
{{- .Values.purpose | default (.Values.metadata).labels | default (include "slicegate.name" .) -}}
{{- end -}}

{{/* SDEWAN has two charts, and only icn-sdwan's has these keys. */}}
{{- define "slicegate.nfnAttachment" -}}
{{- $isIcn := or (hasKey .Values "providerCIDR") (hasKey (.Values.metadata | default dict) "passwdSecret") -}}
{{- $given := .Values.nfnAttachment | default "" -}}
{{- if eq $given "auto" }}{{ ternary "ovn4nfv-k8s-plugin" "ovn-networkobj" $isIcn }}{{ else }}{{ $given }}{{ end -}}
{{- end -}}

{{/* As JSON: the `nfn` devices on the provider's network. As in the CNF, that is told by the first three bytes. */}}
{{- define "slicegate.providerDevices" -}}
{{- $network := .Values.providerCIDR | default "" | splitList "/" | first -}}
{{- $devices := list -}}
{{- range .Values.nfn -}}
  {{- $block := regexReplaceAll "\\.[0-9]+$" (.ipAddress | default "" | toString) ".0" -}}
  {{- if and $network .interface (eq $block $network) }}{{ $devices = append $devices .interface }}{{ end -}}
{{- end -}}
{{- toJson $devices -}}
{{- end -}}

{{/* As JSON: `objects`, and resources for what the CNF's entry point did with defaultCIDR and providerCIDR. */}}
{{- define "slicegate.objects" -}}
{{- $made := list -}}
{{- with .Values.defaultCIDR -}}
  {{- $made = append $made (list "CNFRouteRule" "own-address" (dict "src" "#default" "table" "main" "prio" "998")) -}}
  {{- $made = append $made (list "CNFRouteRule" "default-cidr" (dict "src" . "table" "cnf" "prio" "999")) -}}
{{- end -}}
{{- range $index, $device := include "slicegate.providerDevices" . | fromJsonArray -}}
  {{- $spec := dict "target" "MASQUERADE" "dest" $device "dest_ip" $.Values.providerCIDR -}}
  {{- $made = append $made (list "CNFNAT" (printf "provider-cidr-%d" $index) $spec) -}}
{{- end -}}
{{- $objects := .Values.objects | default list -}}
{{- range $made -}}
  {{- $labels := dict "sdewanPurpose" (include "slicegate.purpose" $) -}}
  {{- $metadata := dict "name" (printf "chart-%s" (index . 1)) "labels" $labels -}}
  {{- $objects = append $objects (dict "apiVersion" "batch.sdewan.akraino.org/v1alpha1" "kind" (index . 0) "metadata" $metadata "spec" (index . 2)) -}}
{{- end -}}
{{- toJson $objects -}}
{{- end -}}
