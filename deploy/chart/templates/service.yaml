{{- with .Values.service }}
{{- if .ports }}
{{- $service := . }}
apiVersion: v1
kind: Service
{{ include "slicegate.metadata" (list $ "" dict) }}
spec:
  type: {{ .type }}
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
