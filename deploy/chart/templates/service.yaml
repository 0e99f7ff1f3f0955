{{- $ports := dict }}
{{- range include "slicegate.servicePorts" . | fromJsonArray }}
{{- $_ := set $ports (printf "%05d %s" (int .port) .protocol) . }}
{{- end }}
{{- if $ports }}
{{- $service := .Values.service }}
{{- $hasUdp := contains "UDP" (keys $ports | join "") }}
apiVersion: v1
kind: Service
{{ include "slicegate.metadata" (list . "" dict) }}
  annotations: {{ include "slicegate.serviceAnnotations" (list . $hasUdp) }}
spec:
  type: {{ $service.type }}
  {{- if and $service.loadBalancerClass (eq $service.type "LoadBalancer") }}
  loadBalancerClass: {{ $service.loadBalancerClass | quote }}
  {{- end }}
  # Tunnels are IPv4, whichever family the cluster prefers.
  ipFamilies: [IPv4]
  {{- include "slicegate.serviceSelector" . | nindent 2 }}
  ports:
    {{- range $ports }}
    {{- $isTwin := and (eq .protocol "TCP") (hasKey $ports (printf "%05d UDP" (int .port))) }}
    - name: tunnel-{{ int .port }}{{ if $isTwin }}-tcp{{ end }}
      protocol: {{ .protocol | quote }}
      port: {{ int .port }}
      {{- if eq $service.type "NodePort" }}
      nodePort: {{ int .port }}
      {{- end }}
    {{- end }}
{{- end }}
