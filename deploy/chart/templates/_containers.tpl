{{- define "slicegate.image" -}}
image: {{ printf "%s:%v" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ (.Values.containers).imagePullPolicy | default .Values.image.pullPolicy }}
{{- end -}}

{{- define "slicegate.containerName" -}}
{{- (.Values.containers).name | default "slicegate" -}}
{{- end -}}

{{/* Takes the capabilities. */}}
{{- define "slicegate.confined" -}}
securityContext:
  capabilities: { drop: [ALL], add: {{ toJson . }} }
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  seccompProfile: { type: RuntimeDefault }
{{- end -}}

{{- define "slicegate.smallResources" -}}
resources:
  requests: { cpu: 5m, memory: 8Mi }
  limits: { memory: 64Mi }
{{- end -}}

{{/*
The flags of `run`. They are variables, so that `kubectl exec … slicegate doctor` has them too.
/dev/shm is in memory, so keys never lie on the node's disk, and it outlives a restart of the container.
*/}}
{{- define "slicegate.environment" -}}
{{- $hub := .Values.hub -}}
{{- if and $hub.secret $hub.kubeconfigSecret -}}
  {{- fail "hub.secret and hub.kubeconfigSecret are two ways to the same hub. Give one." -}}
{{- end -}}
{{- if and $hub.kubeconfigSecret (not .Values.cluster) -}}
  {{- fail "hub.kubeconfigSecret needs cluster, this cluster's name on the hub." -}}
{{- end -}}
{{- $service := .Values.service | default dict -}}
{{- $flags := dict
  "CONFIG" "/etc/slicegate/config/settings.yaml"
  "MWAN3" "/etc/slicegate/config/mwan3"
  "RESOURCES" "/etc/slicegate/resources"
  "CLUSTER" .Values.cluster
  "HUB_CREDENTIALS" (ternary "/etc/slicegate/hub" "" (not (empty $hub.secret)))
  "HUB_KUBECONFIG" (ternary (printf "/etc/slicegate/hub/%s" $hub.kubeconfigKey) "" (not (empty $hub.kubeconfigSecret)))
  "HUB_NAMESPACE" $hub.namespace
  "STATE_DIR" "/dev/shm/slicegate"
  "STATE_SECRET" (printf "%s-state" (include "slicegate.name" .))
  "RELEASE" (include "slicegate.name" .)
  "STATE_SEED" "/etc/slicegate/seed"
  "SERVICE_ANNOTATIONS" (ternary (include "slicegate.texts" $service.annotations) "" (not (empty $service.annotations)))
  "LOAD_BALANCER_CLASS" $service.loadBalancerClass
  "HEALTH_LISTEN" (printf ":%d" (int .Values.healthPort))
  "ENGINE" .Values.engine
  "LOG_LEVEL" .Values.logLevel
-}}
{{- if include "slicegate.isPair" . -}}
  {{- $_ := set $flags "HA_KEY_FILE" "/etc/slicegate/ha/key" -}}
  {{- $_ := set $flags "HA_ADDRESSES" (include "slicegate.sharedAddresses" .) -}}
{{- end -}}
{{- range $flag, $value := $flags }}
{{- if $value }}
- { name: SLICEGATE_{{ $flag }}, value: {{ $value | quote }} }
{{- end }}
{{- end }}
- { name: TMPDIR, value: /dev/shm }
{{- if .Values.historyVolume }}
- { name: SLICEGATE_HISTORY_DIR, value: /var/lib/slicegate-history }
- { name: NODE_NAME, valueFrom: { fieldRef: { fieldPath: spec.nodeName } } }
{{- end }}
{{- end -}}
