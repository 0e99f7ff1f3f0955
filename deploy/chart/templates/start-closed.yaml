{{- if include "slicegate.startsClosed" . }}
# A new pod inherits forwarding from its node, and has its networks before its image. This turns forwarding off first.
# It makes no device: loopback is here only because tuning needs a plugin before it.
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
{{ include "slicegate.metadata" (list . "-closed" dict) }}
spec:
  config: |
    {
      "cniVersion": "0.3.1",
      "name": "slicegate-closed",
      "plugins": [{ "type": "loopback" }, { "type": "tuning", "sysctl": { "net.ipv4.ip_forward": "0" } }]
    }
{{- end }}
