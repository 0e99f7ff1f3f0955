// Where the connections to an exposed port go.
import { hash } from "node:crypto";
import { distinct } from "../../native/collections/diff.ts";
import { parseAddress, type Address } from "../../native/net/address.ts";
import { limits } from "../../native/parsing/limits.ts";
import type { SliceOptions } from "../settings/slices.ts";

interface NamedPort {
  name: string;
  protocol: string;
  port: number;
}

/** A Service of this cluster that an `expose` entry names. */
export interface ExposedService {
  /** NAMESPACE/NAME. */
  name: string;
  /** Absent for a headless Service. */
  clusterIp?: Address;
  hasAffinity: boolean;
  ports: NamedPort[];
  /** Undefined while they are not known. A draining endpoint is terminating, and still serves. */
  endpointSlices?: { service: string; ports: NamedPort[]; ready: Address[]; draining: Address[] }[];
}

/** By the host in an entry's `to`. */
export type ExposedServices = ReadonlyMap<string, ExposedService>;

export interface Endpoint {
  address: Address;
  port: number;
}

export interface Destination {
  /** What `to` resolves to: for a Service, its own address if it has one. */
  target?: Address;
  /** New connections go to one of these. With none, the port is closed. */
  endpoints: Endpoint[];
  /** One client always gets the same endpoint. */
  hasAffinity?: boolean;
  /** Why a Service has no endpoints. */
  fault?: string;
}

export interface DestinationInputs {
  service: ExposedService | undefined;
  /** What DNS says of the name. */
  resolved: readonly Address[];
  isOwn: (address: Address) => boolean;
  isAllowed: (address: Address) => boolean;
}

export function describeEndpoint({ address, port }: Endpoint): string {
  return `${address}:${port}`;
}

/** An integer hash in which every bit of the value reaches the high bits. */
function scatter(value: number): number {
  const once = Math.imul(value ^ (value >>> 16), 0x9e3779b1);
  return Math.imul(once ^ (once >>> 15), 0x9e3779b1) >>> 0;
}

/**
 * Returns an endpoint for each of `count` buckets, by rendezvous hashing: a bucket keeps its endpoint when others go.
 * `endpoints` must not be empty.
 */
export function endpointsByBucket(endpoints: readonly Endpoint[], count: number): Endpoint[] {
  const seeded = endpoints.map((endpoint) => ({
    endpoint,
    seed: hash("sha1", endpoint.address, "buffer").readInt32BE(),
  }));
  return Array.from({ length: count }, (_, bucket) => {
    const rankOf = ({ seed }: { seed: number }): number => scatter(seed ^ scatter(bucket));
    return seeded.reduce((best, other) => (rankOf(other) > rankOf(best) ? other : best)).endpoint;
  });
}

/**
 * Returns where new connections to an `expose` entry go: to the Service's endpoints if those are known, and otherwise
 * to the address of `to`.
 */
export function destinationOf(
  { to, protocol }: SliceOptions["expose"][number],
  { service, resolved, isOwn, isAllowed }: DestinationInputs,
): Destination {
  const target = service?.clusterIp ?? parseAddress(to.host) ?? resolved[0];
  const direct = { target, endpoints: target ? [{ address: target, port: to.port }] : [] };
  if (!service?.endpointSlices) return direct;

  const { name, clusterIp, hasAffinity, ports, endpointSlices } = service;
  const asked = ports.find((one) => one.port === to.port && one.protocol === protocol);
  if (clusterIp && !asked) {
    const known = ports.map((one) => `${one.port}/${one.protocol}`).join(", ");
    return { target, endpoints: [], fault: `the Service ${name} has no port ${to.port}/${protocol}. It has ${known}.` };
  }
  const listed = (state: "ready" | "draining"): Endpoint[] =>
    endpointSlices.flatMap((slice) => {
      // The clients of a headless Service connect to its pods themselves, so its ports are not mapped.
      const port = clusterIp ? slice.ports.find((one) => one.name === asked?.name)?.port : to.port;
      return port === undefined ? [] : slice[state].filter(isAllowed).map((address) => ({ address, port }));
    });
  // As with kube-proxy, terminating pods get connections only while no pod is ready.
  const ready = listed("ready");
  const endpoints = distinct(ready.length > 0 ? ready : listed("draining"), describeEndpoint)
    .sort((one, other) => (describeEndpoint(one) < describeEndpoint(other) ? -1 : 1))
    .slice(0, limits.endpoints);
  // The Service of a `reach` entry points at this pod, which accepts such connections only from the cluster's side. So
  // go through the Service's own address.
  if (clusterIp && endpoints.some(({ address }) => isOwn(address))) return direct;
  const fault =
    endpoints.length === 0
      ? `the Service ${name} has no ready IPv4 endpoint outside the slices. Check its selector and its pods' readiness.`
      : undefined;
  return { target: clusterIp ?? endpoints[0]?.address, endpoints, hasAffinity, fault };
}
