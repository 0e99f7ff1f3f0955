{{/* Not empty if the pod's networks come from Multus, which can then turn forwarding off before it makes them. */}}
{{- define "slicegate.startsClosed" -}}
{{- $usesMultus := or .Values.networks (and .Values.nfn (include "slicegate.nfnAttachment" .)) -}}
{{- if and .Values.security.startClosed $usesMultus (.Capabilities.APIVersions.Has "k8s.cni.cncf.io/v1") }}true{{ end -}}
{{- end -}}

{{/* The annotations that give the pod its devices. */}}
{{- define "slicegate.networkAnnotations" -}}
{{- $attachments := list -}}
{{- $isPair := include "slicegate.isPair" . -}}
{{- range .Values.networks -}}
  {{- $entry := . -}}
  {{- if kindIs "string" . -}}
    {{- $parts := splitList "@" . -}}
    {{- $path := splitList "/" (first $parts) -}}
    {{- $entry = dict "name" (last $path) -}}
    {{- if gt (len $path) 1 }}{{ $_ := set $entry "namespace" (first $path) }}{{ end -}}
    {{- if gt (len $parts) 1 }}{{ $_ := set $entry "interface" (last $parts) }}{{ end -}}
  {{- else if hasKey . "default-route" -}}
    {{- /* Multus would take the default route from the cluster network. The daemon needs only the address. */ -}}
    {{- $entry = merge (omit . "default-route") (dict "next-hop" (get . "default-route")) -}}
  {{- end -}}
  {{- if $isPair -}}
    {{- include "slicegate.requireNoStaticIpam" (list $ $entry) -}}
    {{- $entry = omit $entry "ips" -}}
  {{- end -}}
  {{- $attachments = append $attachments $entry -}}
{{- end -}}
{{- if .Values.nfn -}}
  {{- /* Last, so that it does not shift the others' device names. */ -}}
  {{- with include "slicegate.nfnAttachment" . }}{{ $attachments = append $attachments (dict "name" .) }}{{ end -}}
  {{- $interfaces := list -}}
  {{- range .Values.nfn -}}
    {{- /* Nodus takes strings only, and gives an entry that leaves a key out the value of the one before. */ -}}
    {{- $entry := dict "defaultGateway" "false" "ipAddress" "" -}}
    {{- range $key, $value := omit . "separate" -}}
      {{- if not (and $isPair (eq (lower $key) "ipaddress")) }}{{ $_ := set $entry $key (toString $value) }}{{ end -}}
    {{- end -}}
    {{- $interfaces = append $interfaces $entry -}}
  {{- end }}
k8s.plugin.opnfv.org/nfn-network: {{ dict "type" "ovn4nfv" "interface" $interfaces | toJson | quote }}
{{- end }}
{{- if include "slicegate.startsClosed" . }}
  {{- /* Multus names devices by their place in the list, which this entry must not shift. */ -}}
  {{- $named := list (dict "name" (printf "%s-closed" (include "slicegate.name" .)) "interface" "slicegate0") -}}
  {{- range $index, $entry := $attachments -}}
    {{- $device := $entry.interfaceRequest | default (printf "net%d" (add1 $index)) -}}
    {{- $named = append $named (merge (deepCopy $entry) (dict "interface" $device)) -}}
  {{- end -}}
  {{- $attachments = $named -}}
{{- end }}
{{- with $attachments }}
k8s.v1.cni.cncf.io/networks: {{ toJson . | quote }}
{{- end }}
{{- end -}}
