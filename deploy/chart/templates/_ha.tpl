{{/* What `replicas: 2` adds. */}}

{{- define "slicegate.replicas" -}}
{{- $spec := .Values.spec | default dict -}}
{{- $key := ternary "spec.replicas" "replicas" (hasKey $spec "replicas") -}}
{{- $own := ternary .Values.replicas 1 (hasKey .Values "replicas") | int -}}
{{- $replicas := dig "replicas" $own $spec | int -}}
{{- if gt $replicas 2 -}}
  {{- fail (printf "%s: a site has one active gateway and at most one standby. Give 0, 1 or 2, and share slices among releases with settings.onlySlices." $key) -}}
{{- end -}}
{{- if and (ne $own 1) (ne $own $replicas) -}}
  {{- fail (printf "replicas is %d and spec.replicas is %d. Give both the same value, or remove one." $own $replicas) -}}
{{- end -}}
{{- $replicas -}}
{{- end -}}

{{/* Not empty with two replicas. */}}
{{- define "slicegate.isPair" -}}
{{- if eq (include "slicegate.replicas" .) "2" }}true{{ end -}}
{{- end -}}

{{- define "slicegate.keySecret" -}}
{{- (.Values.ha).keySecret | default (printf "%s-ha" (include "slicegate.name" .)) -}}
{{- end -}}

{{/* As JSON: the setting `ha`, with its keys in lower case. */}}
{{- define "slicegate.haSetting" -}}
{{- include "slicegate.lowerKeys" (include "slicegate.settings" . | fromJson).ha -}}
{{- end -}}

{{/* A pod has 10 s to stop. One of a pair first has 15 s to hand over, and then ha.finishSeconds. */}}
{{- define "slicegate.graceSeconds" -}}
{{- if include "slicegate.isPair" . -}}
  {{- add 25 (int (include "slicegate.haSetting" . | fromJson).finishseconds) -}}
{{- else -}}
  10
{{- end -}}
{{- end -}}

{{/*
The part of a Service's spec that chooses the pod. In a pair, the role's label alone decides: a gateway stays active
when the control plane loses its node, and Kubernetes then calls its pod not ready.
*/}}
{{- define "slicegate.serviceSelector" -}}
selector:
  {{- include "slicegate.selector" . | nindent 2 }}
{{- if include "slicegate.isPair" . }}
  slicegate/role: active
publishNotReadyAddresses: true
{{- end }}
{{- end -}}

{{/*
As JSON. The rule leaves out a pod of one replica, so that its successor can start beside it. A podAntiAffinity in the
values replaces the rule.
*/}}
{{- define "slicegate.affinity" -}}
{{- $affinity := deepCopy (.Values.affinity | default dict) -}}
{{- if and (include "slicegate.isPair" .) (not (hasKey $affinity "podAntiAffinity")) -}}
  {{- $hasRole := dict "key" "slicegate/role" "operator" "Exists" -}}
  {{- $pods := dict "matchLabels" (include "slicegate.selector" . | fromYaml) "matchExpressions" (list $hasRole) -}}
  {{- $term := dict "labelSelector" $pods "topologyKey" "kubernetes.io/hostname" -}}
  {{- $_ := set $affinity "podAntiAffinity" (dict "requiredDuringSchedulingIgnoredDuringExecution" (list $term)) -}}
{{- end -}}
{{- toJson $affinity -}}
{{- end -}}

{{/* Takes one address, a list, or Nodus's "v4 v6". Gives them as a JSON list, each with a length. */}}
{{- define "slicegate.addressList" -}}
{{- $prefixes := list -}}
{{- range regexFindAll "[^\\s,]+" (join " " (. | default "")) -1 -}}
  {{- $length := ternary "" (ternary "/128" "/32" (contains ":" .)) (contains "/" .) -}}
  {{- $prefixes = append $prefixes (print . $length) -}}
{{- end -}}
{{- toJson $prefixes -}}
{{- end -}}

{{/* The flag --ha-addresses: the static addresses under `networks` and `nfn`, which the annotations then leave out. */}}
{{- define "slicegate.sharedAddresses" -}}
{{- $shared := list -}}
{{- range $index, $entry := .Values.networks -}}
  {{- if kindIs "map" $entry -}}
    {{- $device := $entry.interface | default $entry.interfaceRequest | default (printf "net%d" (add1 $index)) -}}
    {{- range include "slicegate.addressList" $entry.ips | fromJsonArray -}}
      {{- $shared = append $shared (printf "%s=%s" $device .) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- range .Values.nfn -}}
  {{- $entry := include "slicegate.lowerKeys" . | fromJson -}}
  {{- range include "slicegate.addressList" $entry.ipaddress | fromJsonArray -}}
    {{- $shared = append $shared (printf "%s=%s" $entry.interface .) -}}
  {{- end -}}
{{- end -}}
{{- join "," $shared -}}
{{- end -}}

{{/*
Fails if an attachment's own definition would give both pods one address. Takes the root and the attachment's entry.
It finds nothing if Helm has no cluster to ask.
*/}}
{{- define "slicegate.requireNoStaticIpam" -}}
{{- $root := index . 0 -}}
{{- $entry := index . 1 -}}
{{- if $root.Capabilities.APIVersions.Has "k8s.cni.cncf.io/v1" -}}
  {{- $namespace := $entry.namespace | default (include "slicegate.namespace" $root) -}}
  {{- $held := lookup "k8s.cni.cncf.io/v1" "NetworkAttachmentDefinition" $namespace $entry.name -}}
  {{- $config := ($held.spec).config | default "{}" | fromJson -}}
  {{- range $config.plugins | default (list $config) -}}
    {{- if eq (toString (.ipam).type) "static" -}}
      {{- fail (printf "networks: %s has static IPAM, which cannot give two pods an address each. Use an attachment with \"ipam\": {} or with a pool, and give the gateway's address under that entry's ips." $entry.name) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{/* Fails on values that would be the same in both pods, and cannot be shared. */}}
{{- define "slicegate.requirePairable" -}}
{{- $remedy := "Remove it: each pod has its own, and the shared address is announced when it moves." -}}
{{- range .Values.networks -}}
  {{- if and (kindIs "map" .) (get . "mac") -}}
    {{- fail (printf "networks: with two replicas, both pods would have the mac of %s. %s" .name $remedy) -}}
  {{- end -}}
{{- end -}}
{{- range .Values.nfn -}}
  {{- $entry := include "slicegate.lowerKeys" . | fromJson -}}
  {{- if $entry.macaddress -}}
    {{- fail (printf "nfn: with two replicas, both pods would have the macAddress of %s. %s" .name $remedy) -}}
  {{- end -}}
  {{- if and $entry.ipaddress (or (not $entry.interface) (eq .name "ovn4nfvk8s-default-nw")) -}}
    {{- fail (printf "nfn: the ipAddress of %s cannot be shared by two replicas. Remove it, or move it to a second network with an interface." .name) -}}
  {{- end -}}
{{- end -}}
{{- range $key := list "address" "peer" -}}
  {{- if get (include "slicegate.haSetting" $ | fromJson) $key -}}
    {{- fail (printf "settings.ha.%s: both pods would have it. Remove it: they find each other." $key) -}}
  {{- end -}}
{{- end -}}
{{- if hasKey (.Values.podLabels | default dict) "slicegate/role" -}}
  {{- fail "podLabels: the daemon sets slicegate/role. Remove it." -}}
{{- end -}}
{{- end -}}
