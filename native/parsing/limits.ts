export const limits = {
  wans: 60,
  gateways: 256,
  slices: 256,
  /** Upstream uses two ports, and up to two more while it changes keys. */
  pathsPerGateway: 4,
  /** Of each kind: for policies, for the firewall and for NAT. */
  rules: 5000,
  routeRules: 250,
  /** SdewanApplications. Each has a watch of its own. */
  applications: 64,
  /** Of all SdewanApplications. Each is a routing rule, which packets meet one by one. */
  applicationPods: 1000,
  /** Of a CNFLocalService's `remoteservice`, or a CNFHubSite's `site`. */
  addressesPerName: 64,
  /** The most main-table routes through one dead WAN that are bypassed. */
  detours: 256,
  /** Of one WAN. */
  routedPrefixes: 16,
  /** Of an mwan3 member, and of a policy's members on one WAN together. */
  weight: 1_000_000,
  stickySources: 65_535,
  /** Of one WAN. mwan3 probes them in turn, and so copes with more. */
  targets: 16,
  mwan3Targets: 100,
  /** Of `expose`, and of `reach`. */
  translationsPerSlice: 250,
  reached: 4000,
  sharesPerSlice: 64,
  /** Under all peers together. The built-in engine takes a gateway's sources in one command of 16 KB. */
  routesPerSlice: 1000,
  allowEntriesPerSlice: 5000,
  /** The combinations of source, destination, protocol and block of ports that those entries stand for. */
  allowElementsPerSlice: 50_000,
  classesPerSlice: 32,
  /** Of addresses or ports, once negations and sets are resolved. */
  rangesPerClassField: 1024,
  /** That one translated port leads to. */
  endpoints: 64,
  /** Under `namespaces`, and under `allowedNamespaces`. */
  namespacesPerSlice: 250,
  /** That one site exports, and that are taken from one peer or from the hub. */
  services: 5000,
  /** Of one service at one site. */
  endpointsPerService: 1000,
  portsPerService: 32,
  aliasesPerService: 8,
  /** Of a ServiceExport's `exportedLabels`, and of its `exportedAnnotations`, as JSON. */
  exportedBytes: 1024,
  /** Open TCP connections to the daemon's DNS. */
  dnsConnections: 128,
  appPodsPerSlice: 5000,
  /** IpsecSites and IpsecHosts together. */
  ipsecTunnels: 256,
  /** Of one of those. */
  ipsecConnections: 32,
  /** In one of their lists of subnets, pools or proposals. */
  ipsecListEntries: 64,
  /** Of all connections together, and of one refused resource. See `subnetCount`. */
  ipsecSubnets: 4096,
  /** Other programs' routes by one inside device that are left out of the remote subnets. */
  innerRoutes: 1000,
  ipsecKeyCharacters: 1024,
  /** In one field of certificates. strongSwan's control socket takes values of up to 64 KB. */
  ipsecPemCharacters: 60_000,
  fileBytes: 8 * 1024 * 1024,
  /** With the next two, this stops a file within `fileBytes`, but of very many small parts, from taking gigabytes. */
  fileLines: 500_000,
  /** YAML's keys, values and punctuation marks, or an mwan3 file's words. */
  fileTokens: 1_000_000,
  /** Documents, sections or annotations. */
  fileParts: 50_000,
  nesting: 100,
  /** In one resource or annotation. */
  objectValues: 100_000,
  /** Kubernetes allows this for all of a pod's annotations together. */
  annotationBytes: 256 * 1024,
  /** In an annotation, under `lans`, or as an mwan3 file's interfaces. */
  devices: 1000,
  /** Under `ha.addresses`, on all devices together. */
  sharedAddresses: 256,
  /** Under `ha.address`, and under `ha.peer`. */
  partnerAddresses: 8,
  haKeyBytes: 4096,
} as const;
