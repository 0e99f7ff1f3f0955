export const limits = {
  wans: 60,
  gateways: 256,
  slices: 256,
  /** Upstream uses two ports, and up to two more while it changes keys. */
  pathsPerGateway: 4,
  /** Of each kind: for policies, for the firewall and for NAT. */
  rules: 5000,
  routeRules: 250,
  /** Of `expose`, and of `reach`. */
  translationsPerSlice: 250,
  reached: 4000,
  appPodsPerSlice: 5000,
  fileBytes: 8 * 1024 * 1024,
} as const;
