{{- with .Values.service }}
{{- if .ports }}
{{- $service := . }}
apiVersion: v1
kind: Service
{{ include "slicegate.metadata" (list $ "" dict) }}
  annotations: {{ include "slicegate.serviceAnnotations" $ }}
spec:
  type: {{ .type }}
  {{- if and .loadBalancerClass (eq .type "LoadBalancer") }}
  loadBalancerClass: {{ .loadBalancerClass | quote }}
  {{- end }}
  # Tunnels are IPv4, whichever family the cluster prefers.
  ipFamilies: [IPv4]
  selector:
    {{- include "slicegate.selector" $ | nindent 4 }}
  ports:
    {{- range .ports }}
    - name: tunnel-{{ int . }}
      protocol: {{ upper $service.protocol }}
      port: {{ int . }}
      {{- if eq $service.type "NodePort" }}
      nodePort: {{ int . }}
      {{- end }}
    {{- end }}
{{- end }}
{{- end }}
