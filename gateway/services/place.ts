// Gives a local export its addresses in the slice, and says where each leads.
import { distinct } from "../../native/collections/diff.ts";
import type { Address } from "../../native/net/address.ts";
import { limits } from "../../native/parsing/limits.ts";
import type { Endpoint } from "../slices/endpoints.ts";
import type { Protocol } from "../slices/model.ts";
import type { Backend, Forward, LocalExport, Placement } from "./model.ts";
import type { ServicePort, SiteEndpoint } from "./offer.ts";

/** The lease of the one address that stands for all backends that have none of their own. */
const sharedLease = "service";

/** Undefined for SCTP, which is not translated. */
export function translatedProtocol({ protocol }: ServicePort): Protocol | undefined {
  return ({ TCP: "tcp", UDP: "udp", SCTP: undefined } as const)[protocol];
}

/** Returns where the ready backends serve the service's port with this index. */
export function backendTargets(backends: readonly Backend[], index: number): Endpoint[] {
  return backends
    .flatMap(({ address, isReady, ports }) => (isReady && ports[index] ? [{ address, port: ports[index] }] : []))
    .slice(0, limits.endpoints);
}

/**
 * Returns the name of the lease that a backend needs, if it needs one. A pod that is not ready keeps its address, so
 * that its open connections go on.
 */
function leaseOf({ traits }: LocalExport, { sliceAddress, hostname, address }: Backend): string | undefined {
  if (sliceAddress) return undefined;
  return hostname !== undefined || traits?.isHeadless ? `pod ${hostname ?? address}` : sharedLease;
}

/** Returns the names of the addresses that the export needs. One with no backend keeps the address that it had. */
export function leaseNames(exported: LocalExport): string[] {
  if (exported.address) return [];
  if (exported.backends.length === 0) return exported.traits?.isHeadless ? [] : [sharedLease];
  return distinct(exported.backends.flatMap((backend) => leaseOf(exported, backend) ?? []));
}

/** Plans one handed-out address. A headless service's clients dial the pods' ports, and others the service's. */
function forwardsAt(address: Address, exported: LocalExport, backends: readonly Backend[]): (Forward | undefined)[] {
  const { traits } = exported;
  return exported.ports.map((servicePort, index) => {
    const protocol = translatedProtocol(servicePort);
    const port = traits?.isHeadless ? backends[0]?.ports[index] : servicePort.port;
    const hasAffinity = traits?.affinitySeconds !== undefined;
    return protocol && port
      ? { address, protocol, port, targets: backendTargets(backends, index), hasAffinity }
      : undefined;
  });
}

/** `addresses` has those of `leaseNames` that could be given. */
export function placeExport(exported: LocalExport, addresses: ReadonlyMap<string, Address>): Placement {
  const { createdMs, ports, traits, aliases, spread } = exported;
  const endpoints: SiteEndpoint[] = [];
  const forwards: Forward[] = [];
  const backendAt = new Map<Address, Backend>();
  const offerAt = (address: Address, dialled: number[], backend: Backend | undefined): void => {
    const isPlain = ports.every(({ port }, index) => dialled[index] === port);
    endpoints.push({ address, hostname: backend?.hostname, ports: isPlain ? undefined : dialled });
    if (backend) backendAt.set(address, backend);
  };

  const groups = new Map(leaseNames(exported).map((name): [string, Backend[]] => [name, []]));
  if (exported.address) groups.set(sharedLease, []);
  for (const backend of exported.backends) {
    groups.get(leaseOf(exported, backend) ?? "")?.push(backend);
    if (backend.sliceAddress && backend.isReady) offerAt(backend.sliceAddress, backend.ports, backend);
  }
  let lacksAddress = false;
  for (const [name, backends] of groups) {
    const address = exported.address ?? addresses.get(name);
    const ready = backends.find(({ isReady }) => isReady);
    lacksAddress ||= !address && ready !== undefined;
    if (!address) continue;
    const planned = forwardsAt(address, exported, backends);
    forwards.push(...planned.filter((forward) => forward !== undefined));
    const dialled = planned.map((forward) => (forward?.targets.length ? forward.port : 0));
    if (dialled.some(Boolean)) offerAt(address, dialled, name === sharedLease ? undefined : ready);
  }
  const offer = { createdMs, ports, traits, aliases, spread, endpoints };
  return { exported, offer, forwards, backendAt, leased: [...addresses.values()], lacksAddress };
}
