{{- if .Values.nodeFeatures }}
apiVersion: nfd.k8s-sigs.io/v1alpha1
kind: NodeFeatureRule
metadata:
  name: {{ include "slicegate.clusterWideName" . | quote }}
  labels:
    {{- include "slicegate.labels" . | nindent 4 }}
spec:
  rules:
    - name: slicegate
      labels:
        {{ include "slicegate.featureLabel" . }}: "true"
      matchFeatures:
        - feature: kernel.config
          matchExpressions:
            {{- range list
              "TUN" "PACKET" "IP_MULTIPLE_TABLES" "NET_SCH_HTB" "NET_SCH_TBF"
              "NF_CONNTRACK" "NF_CONNTRACK_MARK" "NF_CONNTRACK_ZONES" "NF_CT_NETLINK"
              "NF_TABLES" "NF_TABLES_INET" "NFT_CT" "NFT_FIB_INET" "NFT_MASQ" "NFT_NAT" "NFT_NUMGEN" "NFT_REJECT_INET"
            }}
            {{ . }}: { op: In, value: ["y", "m"] }
            {{- end }}
{{- end }}
