{{/*
As JSON: the annotations of the chart's own Service. Without AWS's three, it would get a classic load balancer, which
has no UDP. One that works without them does not get them, as AWS would replace it, and might make it public.
Takes the root, and whether any port is UDP.
*/}}
{{- define "slicegate.serviceAnnotations" -}}
{{- $root := index . 0 -}}
{{- $service := $root.Values.service -}}
{{- $annotations := include "slicegate.texts" $service.annotations | fromJson -}}
{{- $mayBeAws := has ($service.loadBalancerClass | default "") (list "" "service.k8s.aws/nlb" "eks.amazonaws.com/nlb") -}}
{{- if and (eq $service.type "LoadBalancer") (index . 1) $mayBeAws -}}
  {{- $isAws := or (contains "-eks" $root.Capabilities.KubeVersion.Version) $service.loadBalancerClass -}}
  {{- range (lookup "v1" "Node" "" "").items -}}
    {{- if hasPrefix "aws://" ((.spec).providerID | default "") }}{{ $isAws = true }}{{ end -}}
  {{- end -}}
  {{- $held := lookup "v1" "Service" (include "slicegate.namespace" $root) (include "slicegate.name" $root) -}}
  {{- $present := ($held.metadata).annotations | default dict -}}
  {{- $aws := "service.beta.kubernetes.io/aws-load-balancer-" -}}
  {{- $defaults := dict "type" "external" "nlb-target-type" "ip" "scheme" "internet-facing" -}}
  {{- if hasKey (merge dict $annotations $present) (print $aws "internal") }}{{ $_ := unset $defaults "scheme" }}{{ end -}}
  {{- range $name, $value := ternary $defaults dict (not (empty $isAws)) -}}
    {{- $key := print $aws $name -}}
    {{- $isNew := not (or (hasKey $present $key) (($held.status).loadBalancer).ingress) -}}
    {{- if and (not (hasKey $annotations $key)) (or $isNew (eq (get $present $key) $value)) -}}
      {{- $_ := set $annotations $key $value -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- toJson $annotations -}}
{{- end -}}

{{/* Takes a map, and gives it as JSON with each value as text. Helm reads a number as a float. */}}
{{- define "slicegate.texts" -}}
{{- $texts := dict -}}
{{- range $key, $value := . }}{{ $_ := set $texts $key (ternary $value (toJson $value) (kindIs "string" $value)) }}{{ end -}}
{{- toJson $texts -}}
{{- end -}}
