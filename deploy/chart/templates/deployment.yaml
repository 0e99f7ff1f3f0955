{{- $name := include "slicegate.name" . }}
{{- $isPrivileged := eq .Values.security.profile "privileged" }}
{{- $isPair := include "slicegate.isPair" . }}
{{- $hubSecret := .Values.hub.secret | default .Values.hub.kubeconfigSecret }}
apiVersion: apps/v1
kind: Deployment
{{ include "slicegate.metadata" (list . "" dict) }}
spec:
  replicas: {{ include "slicegate.replicas" . }}
  progressDeadlineSeconds: {{ (.Values.spec).progressDeadlineSeconds | default 600 | int }}
  {{- if $isPair }}
  # One pod goes before the next comes, so two nodes are enough, and there is never a third gateway.
  strategy: { type: RollingUpdate, rollingUpdate: { maxSurge: 0, maxUnavailable: 1 } }
  {{- else }}
  # The old pod has gone before the new one gets its addresses.
  strategy: { type: Recreate }
  {{- end }}
  selector:
    matchLabels:
      {{- include "slicegate.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "slicegate.selector" . | nindent 8 }}
        sdewanPurpose: {{ include "slicegate.purpose" . | quote }}
        {{- if $isPair }}
        # The active gateway changes this on its own pod.
        slicegate/role: standby
        {{- end }}
        {{- range $key, $value := .Values.podLabels }}
        {{ $key | quote }}: {{ $value | quote }}
        {{- end }}
      annotations:
        kubectl.kubernetes.io/default-container: {{ include "slicegate.containerName" . | quote }}
        {{- include "slicegate.networkAnnotations" . | trim | nindent 8 }}
        {{- range $key, $value := .Values.podAnnotations }}
        {{ $key | quote }}: {{ $value | quote }}
        {{- end }}
    spec:
      serviceAccountName: {{ $name | quote }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ include "slicegate.graceSeconds" . }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ . | quote }}
        {{- end }}
      {{- end }}
      nodeSelector: {{ include "slicegate.nodeSelector" . }}
      tolerations: {{ include "slicegate.tolerations" . }}
      affinity: {{ include "slicegate.affinity" . }}
      initContainers:
        - name: prepare
          {{- include "slicegate.image" . | nindent 10 }}
          args:
            - /opt/slicegate/prepare-pod.sh
            {{- range $key, $value := .Values.security.sysctls }}
            - {{ printf "%s=%d" $key (int $value) | quote }}
            {{- end }}
          # Only a privileged container has a writable /proc/sys.
          securityContext: { privileged: true, readOnlyRootFilesystem: true }
          {{- include "slicegate.smallResources" . | nindent 10 }}
      containers:
        - name: {{ include "slicegate.containerName" . | quote }}
          {{- include "slicegate.image" . | nindent 10 }}
          env:
            {{- include "slicegate.environment" . | trim | nindent 12 }}
          ports:
            - { name: health, containerPort: {{ int .Values.healthPort }} }
          {{- if $isPrivileged }}
          securityContext: { privileged: true }
          {{- else }}
          {{- include "slicegate.confined" (list "NET_ADMIN" "NET_RAW" "NET_BIND_SERVICE" "SETUID" "SETGID" "SETPCAP" "KILL") | nindent 10 }}
          {{- end }}
          # Services lead only to a pod that is ready, so readiness is asked for often.
          readinessProbe:
            httpGet: { path: /readyz, port: health }
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 10
          # A restart ends the tunnels, so a busy daemon gets a minute.
          livenessProbe:
            httpGet: { path: /healthz, port: health }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            - { name: podinfo, mountPath: /tmp/podinfo, readOnly: true }
            {{- if .Values.historyVolume }}
            {{- include "slicegate.historyMount" . | nindent 12 }}
            {{- end }}
            - { name: config, mountPath: /etc/slicegate/config, readOnly: true }
            - { name: resources, mountPath: /etc/slicegate/resources, readOnly: true }
            - { name: seed, mountPath: /etc/slicegate/seed, readOnly: true }
            {{- if $hubSecret }}
            - { name: hub, mountPath: /etc/slicegate/hub, readOnly: true }
            {{- end }}
            {{- if $isPair }}
            - { name: ha, mountPath: /etc/slicegate/ha, readOnly: true }
            {{- end }}
            {{- if not $isPrivileged }}
            - { name: tun, mountPath: /dev/net/tun }
            {{- end }}
        {{- range $index, $device := .Values.dhcp }}
        - name: dhcp-{{ $index }}
          {{- include "slicegate.image" $ | nindent 10 }}
          # A new pod has another MAC, and a provider may lease only one address, so -R gives it back.
          args: [udhcpc, -f, -R, -O, mtu, -T, "1", -A, "2", -s, /opt/slicegate/lease.sh, -i, {{ $device | quote }}]
          {{- include "slicegate.confined" (list "NET_ADMIN" "NET_RAW" "NET_BIND_SERVICE") | nindent 10 }}
          {{- include "slicegate.smallResources" $ | nindent 10 }}
          # This hides the pod's /dev/shm, which has the keys, from a program that reads what the WAN sends.
          volumeMounts: [{ name: podinfo, mountPath: /dev/shm, readOnly: true }]
        {{- end }}
      # No emptyDir, at which kubectl drain would stop. The daemon writes to /dev/shm.
      volumes:
        - name: seed
          secret: { secretName: {{ printf "%s-state" $name | quote }}, optional: true, defaultMode: 256 }
        {{- with .Values.historyVolume }}
        - {{ merge (dict "name" "history") . | toJson }}
        {{- end }}
        - name: podinfo
          downwardAPI:
            items:
              - { path: annotations, fieldRef: { fieldPath: metadata.annotations } }
              - { path: labels, fieldRef: { fieldPath: metadata.labels } }
        - name: config
          configMap: { name: {{ $name | quote }} }
        - name: resources
          projected:
            defaultMode: 256
            sources:
              - configMap:
                  name: {{ $name | quote }}
                  items: [{ key: objects.yaml, path: chart/objects.yaml }]
              {{- with .Values.pairSecret }}
              - secret: { name: {{ . | quote }} }
              {{- end }}
        {{- with $hubSecret }}
        - name: hub
          secret: { secretName: {{ . | quote }}, defaultMode: 256 }
        {{- end }}
        {{- if $isPair }}
        - name: ha
          secret:
            secretName: {{ include "slicegate.keySecret" . | quote }}
            items: [{ key: key, path: key }]
            defaultMode: 256
        {{- end }}
        {{- if not $isPrivileged }}
        - name: tun
          hostPath: { path: /dev/net/tun, type: CharDevice }
        {{- end }}
