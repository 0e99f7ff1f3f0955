// What one site says of a service that it exports. Peers and the hub are not trusted, so every text and list is bounded.
import * as z from "zod";
import { distinct } from "../../native/collections/diff.ts";
import type { Address } from "../../native/net/address.ts";
import * as field from "../../native/parsing/fields.ts";
import { limits } from "../../native/parsing/limits.ts";

export const servicePort = z.object({
  /** Empty for a service's only port, if that has no name. */
  name: z.union([z.literal(""), field.dnsLabel]),
  protocol: z.enum(["TCP", "UDP", "SCTP"]),
  port: field.port,
  appProtocol: z.string().max(100).refine(field.isQualifiedName).optional(),
});

export const exportedMetadata = z
  .record(z.string(), z.string())
  .refine((entries) => Buffer.byteLength(JSON.stringify(entries)) <= limits.exportedBytes);

/** The properties that only a Kubernetes Service has. Sites must agree on them. */
export const traits = z.object({
  isHeadless: z.boolean(),
  /** Present with `sessionAffinity: ClientIP`. */
  affinitySeconds: field.wholeNumber(1, 86_400).optional(),
  internalTrafficPolicy: z.enum(["Cluster", "Local"]).optional(),
  trafficDistribution: z
    .string()
    .regex(/^[\w./-]{1,100}$/)
    .optional(),
  labels: exportedMetadata.optional(),
  annotations: exportedMetadata.optional(),
});

/** One number for each of the service's ports, in their order. It is 0 for a port that is not served. */
export const portNumbers = z.array(field.wholeNumber(0, 65535)).max(limits.portsPerService);

export const siteEndpoint = z.object({
  /** In the exporter's part of the slice. */
  address: field.ipv4Address,
  hostname: field.dnsLabel.optional(),
  /** What to dial at that address. Absent if those are the service's own ports. */
  ports: portNumbers.optional(),
});

/** An offer without its endpoints. */
export const description = z.object({
  /** When it was exported. The oldest export wins a conflict, and one with no time is the youngest. */
  createdMs: z.int().optional(),
  ports: z.array(servicePort).max(limits.portsPerService),
  traits: traits.optional(),
  aliases: z.array(field.dnsName).max(limits.aliasesPerService).optional(),
  spread: z.boolean().optional(),
});

export const offer = description.extend({
  /** Only those that are ready. */
  endpoints: z.array(siteEndpoint).max(limits.endpointsPerService),
});

export type ServicePort = z.infer<typeof servicePort>;
export type Traits = z.infer<typeof traits>;
export type SiteEndpoint = z.infer<typeof siteEndpoint>;
export type Description = z.infer<typeof description>;
export type Offer = z.infer<typeof offer>;

export function isSamePort(one: ServicePort, other: ServicePort): boolean {
  return one.protocol === other.protocol && one.port === other.port;
}

/** The name of a port that needs one and was given none. */
export function portName({ name, protocol, port }: ServicePort): string {
  return name || `${protocol.toLowerCase()}-${port}`;
}

/** Returns what to dial at an endpoint for one of the service's ports, or 0 if it does not serve that. */
export function dialledPort({ ports }: Description, endpoint: { ports?: number[] }, wanted: ServicePort): number {
  const index = ports.findIndex((one) => isSamePort(one, wanted));
  if (index < 0) return 0;
  return endpoint.ports ? (endpoint.ports[index] ?? 0) : wanted.port;
}

/** The first label of an endpoint's own name. As in Kubernetes, one with no host name goes by its address. */
export function hostLabel({ hostname, address }: { hostname?: string; address: Address }): string {
  return hostname ?? address.replaceAll(".", "-");
}

/** A port as KubeSlice has it. `port` is the pods' own. */
export const hubPort = z.object({
  name: z.string().optional(),
  port: field.port,
  protocol: servicePort.shape.protocol.default("TCP"),
  servicePort: field.wholeNumber(0, 65535).optional(),
  serviceProtocol: z.string().optional(),
});

export type HubPort = z.infer<typeof hubPort>;

/**
 * Returns KubeSlice's ports as a service's, and what each leads to at a pod. KubeSlice's clients dial the pods' ports,
 * so those are the service's. A `servicePort` that differs is one more way to the same port.
 */
export function portsFromHub(declared: readonly HubPort[]): { ports: ServicePort[]; dialled: number[] } {
  const own = declared.map(({ name = "", protocol, port }) => ({
    name: field.isDnsLabel(name) ? name : "",
    protocol,
    port,
    to: port,
  }));
  const extra = declared.flatMap(({ protocol, port, servicePort: other }) =>
    other ? [{ name: "", protocol, port: other, to: port }] : [],
  );
  const all = distinct([...own, ...extra], ({ protocol, port }) => `${protocol} ${port}`).slice(
    0,
    limits.portsPerService,
  );
  const named = distinct(
    all.length > 1 ? all.map((one) => ({ ...one, name: portName(one) })) : all,
    ({ name }) => name,
  );
  return {
    ports: named.map(({ name, protocol, port }) => ({ name, protocol, port })),
    dialled: named.map(({ to }) => to),
  };
}
