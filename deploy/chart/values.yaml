image:
  # Build it from the project's Dockerfile, and push it where the nodes can pull it.
  repository: slicegate
  # By default the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

# This cluster's name in the slices. A hub needs it, unless its Secret has a clusterName.
cluster: ""

# 2 adds a standby gateway on another node, which takes over when the active one fails or is replaced. See docs/ha.md.
# The static addresses under networks and nfn are then held by whichever is active.
replicas: 1
ha:
  # A Secret with the two gateways' key, under `key`. By default the chart makes one, and keeps it through upgrades.
  # Name your own where Helm cannot ask the cluster, as under helm template or Argo CD:
  #   kubectl create secret generic gateway-key --from-literal key="$(openssl rand -base64 32)"
  keySecret: ""
  # From Kubernetes 1.30: a ValidatingAdmissionPolicy that lets the daemon change no pod but its own two.
  admissionPolicy: true

# The pod's sdewanPurpose label, which selects its SDEWAN resources. By default the Deployment's name.
purpose: ""

# The settings of docs/configuration.md, as a map or as text (--set-file settings=settings.yaml).
# Helm sorts a map's keys, so in a map several WANs must each have a metric.
# These three values apply live, within about a minute of an upgrade, and do not replace the pod.
settings:
# An /etc/config/mwan3 file (--set-file mwan3=/etc/config/mwan3).
mwan3: ""
# Resources for the daemon alone, such as SDEWAN rules on a cluster without their CRDs. Keep keys out of here.
objects: []
# The Secrets in the pod's namespace that IpsecSites and IpsecHosts name. The daemon may read these and no others.
ipsecSecrets: []

# A Secret with this site's files from `slicegate pair`, for slices with no hub:
#   kubectl create secret generic slices --from-file sites/alpha
pairSecret: ""
# If those files make this site a server and the pod has no WAN, a Service brings the tunnels to it.
# The daemon keeps those of a hub's gateways, for which only annotations and loadBalancerClass count.
service:
  # Whether to read the ports from the pairSecret, at each install and upgrade. auto does so if the pod has no WAN.
  findPorts: auto
  # Where Helm cannot ask the cluster, as under helm template or Argo CD, give the range that `slicegate pair` printed,
  # such as [30100-30199], and its protocol. A NodePort must lie from 30000 to 32767.
  ports: []
  protocol: UDP
  # NodePort or LoadBalancer.
  type: NodePort
  # On AWS, a UDP load balancer also gets the three that it needs, unless they are given here.
  annotations: {}
  loadBalancerClass: ""

# The KubeSlice hub. Give one of the two Secrets, in the pod's namespace.
hub:
  # With endpoint, ca.crt, token and namespace, as upstream's kubeslice-hub has them.
  secret: ""
  # With a kubeconfig under the key kubeconfigKey.
  kubeconfigSecret: ""
  kubeconfigKey: kubeconfig
  # The project's namespace on the hub. By default the credentials'.
  namespace: ""

# Services by name. See docs/services.md.
services:
  # Where the daemon may write imports and NetworkPolicies: a list of namespaces that exist, all, or auto.
  # auto is all with a hub, which can add a namespace at any time, and else what the settings list under `namespaces`.
  # If there is any, the chart also makes the Service for the daemon's DNS.
  namespaces: auto

# Multus attachments, as names or as entries of its JSON form. They become net1, net2 and so on.
# One with a next-hop, or listed under settings.wans, is a WAN. Their IPAM must add no default route.
#   - { name: fibre, next-hop: 192.0.2.1 }
#   - { name: lte, interface: net2, next-hop: 192.0.2.129 }
networks: []

# Nodus (ovn4nfv) interfaces:
#   - { name: pnetwork, interface: net2, ipAddress: 10.10.10.15, defaultGateway: false }
nfn: []
# The Multus attachment that stands for Nodus. Empty if Nodus is the cluster's own CNI.
# auto is ovn-networkobj, or with icn-sdwan's values ovn4nfv-k8s-plugin.
nfnAttachment: auto

# Devices that get their address by DHCP, such as [net1, net2]. Each gets a client in a container of its own.
dhcp: []

security:
  # privileged, or net-admin: a few capabilities and a read-only root. See docs/security.md.
  profile: privileged
  # Set in the pod by the init container. Under net-admin the daemon cannot set any itself, and its problems name
  # those that it lacks: IPv6 WANs and slices with one subnet need more.
  sysctls:
    net.ipv4.ip_forward: 1
  # With Multus: forwarding is off from before the pod has its networks until the init container has run.
  # The nodes need the CNI plugins loopback and tuning.
  startClosed: true

# A volume for the history of outages, which otherwise ends with the pod. See docs/history.md.
#   hostPath: { path: /var/lib/slicegate-history, type: DirectoryOrCreate }
historyVolume: {}

# What carries tunnel packets: openvpn, or the experimental builtin. See docs/engine.md.
engine: openvpn
logLevel: info
# For the kubelet's probes and /metrics.
healthPort: 8701

# A CPU limit would stall tunnels and probes for the rest of each period, so there is none.
resources:
  requests: { cpu: 100m, memory: 192Mi }
  limits: { memory: 1Gi }

# The site's traffic depends on this pod, so it should be the last to be evicted.
# A system class comes with the ResourceQuota that GKE asks for.
priorityClassName: system-cluster-critical
# A map of node labels.
nodeSelector:
# The pod leaves a node 5 s after it is marked not-ready or unreachable, unless one of these covers that taint.
tolerations: []
# With two replicas, a podAntiAffinity here replaces the chart's, which requires a node for each pod.
affinity: {}
podLabels: {}
podAnnotations: {}

monitoring:
  # These two need the Prometheus operator's CRDs.
  podMonitor: false
  alerts: false
  # A ConfigMap that Grafana's sidecar loads.
  dashboard: false
  # For the selectors of your Prometheus, such as { release: prometheus }.
  labels: {}

# Adds a NodeFeatureRule for kernels that have all that slicegate needs, and keeps the pod to their nodes.
# It needs node-feature-discovery.
nodeFeatures: false

# The SDEWAN CNF chart's values are accepted as well. docs/migrating.md says what becomes of each.
