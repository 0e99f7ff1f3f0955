// How apps with no address in a slice use it: `expose` lets peers in to one port, and `reach` lets the cluster out to one.
import { problem, type Problem } from "../../native/errors/problem.ts";
import { addressAt, contains, hostOf, isLinkLocal, isSpecial, type Address } from "../../native/net/address.ts";
import type { Allocator } from "../../native/net/allocator.ts";
import { prefixesOf, type Network } from "../../native/net/network.ts";
import type { SliceOptions } from "../settings/slices.ts";
import { destinationOf, type ExposedServices, type Destination } from "./endpoints.ts";
import type { NumberedSlice, Protocol } from "./model.ts";
import { hashedChoice } from "./numbers.ts";

/** An `expose` entry, and where it leads. */
export type ResolvedExpose = SliceOptions["expose"][number] & Omit<Destination, "fault">;

export type Exposure = ResolvedExpose & { address: Address };

export type Reach = SliceOptions["reach"][number] & {
  /** Where the Service sends its connections in this pod. */
  podPort: number;
};

/** One slice's accepted `expose` and `reach` entries. */
export interface Translation {
  slice: NumberedSlice;
  /** The entries that have an address. */
  exposed: Exposure[];
  /** The entries that have a name, with or without an address. */
  named: ResolvedExpose[];
  /** Services by name may use the slice. Their addresses and ports are no part of the plan. */
  hasServices: boolean;
  reached: Reach[];
  /** The source address that peers see on `reached` connections. */
  source: Address;
}

export interface TranslationInputs {
  options: ReadonlyMap<string, SliceOptions>;
  /** What host names have resolved to. */
  names: ReadonlyMap<string, Address[]>;
  services: ExposedServices;
  network: Network;
  inPod: boolean;
  /** The slices that have namespaces in a cluster whose API is at hand. */
  withNamespaces: readonly string[];
}

/**
 * The pod's ports for `reach`. They lie above the kernel's ephemeral ports, so a reply to one of the pod's own
 * connections is never taken for a connection to a Service.
 */
export const podPorts = { first: 61_000, count: 4500 } as const;

/**
 * The pod's ports for imported services. They are told from other traffic only after connection tracking, so they need
 * not lie above the ephemeral ports. Those from `firstForPods` on are for the names of single pods. Each of these needs
 * a Service, so their number is also what keeps a peer's endpoints from using up the cluster's Service addresses.
 */
export const importPorts = { first: 2000, firstForPods: 7000, last: 7999 } as const;

export function reachKey({ service, port, protocol }: { service: string; port: number; protocol: Protocol }): string {
  return `${service}:${port}/${protocol}`;
}

function whyNotLocal(address: Address, { name, localSubnet }: NumberedSlice): string | undefined {
  return localSubnet && !contains(localSubnet, address)
    ? `${address} is not in this cluster's part of slice ${name}, ${localSubnet}. Choose an address there.`
    : undefined;
}

function whyNotReached(
  { to: { host } }: Reach,
  { name, subnet, localSubnet }: NumberedSlice,
  inPod: boolean,
): string | undefined {
  if (!inPod) return "A Service needs a pod. On a plain host, route the slice's subnet through the gateway.";
  return !contains(subnet, host) || (localSubnet && contains(localSubnet, host))
    ? `${host} is not in a peer's part of slice ${name}, ${subnet}. Give the address that the peer exposes.`
    : undefined;
}

/**
 * Checks each slice's `expose` and `reach` entries, and resolves their targets and pod ports. A refused entry gives a
 * problem and is left out. `udpPodPorts` covers every UDP `reach` in the settings, even one that is refused.
 */
export function resolveTranslations(
  slices: readonly NumberedSlice[],
  { options, names, services, network, inPod, withNamespaces }: TranslationInputs,
  allocator: Allocator,
): { translations: Translation[]; udpPodPorts: number[]; problems: Problem[] } {
  const problems: Problem[] = [];
  const listed = [...options.values()].flatMap(({ reach }) => reach);
  // The first choice is a hash, so a new pod with no state directory gets the ports that the Services already use.
  const numberOf = allocator.assign("reach", podPorts.count, listed.map(reachKey), {
    firstChoice: (key) => hashedChoice(key, podPorts.count),
  });
  const podPortOf = (entry: (typeof listed)[number]): number => podPorts.first + numberOf(reachKey(entry));
  const isInAnySlice = (address: Address): boolean =>
    slices.some(({ closedRanges }) => closedRanges.some((range) => contains(range, address)));
  const isAllowed = (address: Address): boolean =>
    !isSpecial(address) && !isLinkLocal(address) && !isInAnySlice(address);
  const isOwn = (address: Address): boolean =>
    [...network.devices.values()].some((device) => prefixesOf(device, 4).map(hostOf).includes(address));

  const translations = slices.flatMap((slice): Translation[] => {
    const { name, subject, localSubnet, attachment } = slice;
    const { expose = [], reach = [], address } = options.get(name) ?? {};
    if (!localSubnet) return [];
    const admits = (place: string, reason: string | undefined): boolean => {
      if (reason) problems.push(problem("translation-refused", subject, `slices.${name}.${place}: ${reason}`));
      return !reason;
    };
    const entries = expose.flatMap((entry, index): ResolvedExpose[] => {
      const service = services.get(entry.to.host);
      const resolved = names.get(entry.to.host) ?? [];
      const { fault, ...destination } = destinationOf(entry, { service, resolved, isOwn, isAllowed });
      const forbidden = destination.endpoints.find((endpoint) => !isAllowed(endpoint.address));
      const whyForbidden =
        forbidden &&
        `${forbidden.address} is loopback, link-local, multicast or inside a slice. Name a Service of this cluster.`;
      if (!admits(`expose[${index}]`, (entry.address && whyNotLocal(entry.address, slice)) ?? whyForbidden)) return [];
      if (fault) problems.push(problem("target-unanswering", subject, `slices.${name}.expose[${index}]: ${fault}`));
      return [{ ...entry, ...destination }];
    });
    const own = prefixesOf(attachment && network.devices.get(attachment), 4).map(hostOf);
    const source = address ?? own.find((one) => contains(localSubnet, one)) ?? addressAt(localSubnet, 1);
    const hasSource = admits("address", whyNotLocal(source, slice));
    const reached: Reach[] = [];
    for (const [index, written] of reach.entries()) {
      const entry = { ...written, podPort: podPortOf(written) };
      const isAdmitted = admits(`reach[${index}]`, whyNotReached(entry, slice, inPod));
      if (isAdmitted && hasSource) reached.push(entry);
    }
    const exposed = entries.filter((entry): entry is Exposure => entry.address !== undefined);
    const named = entries.filter((entry) => entry.name !== undefined);
    const hasServices = named.length > 0 || withNamespaces.includes(name);
    const isUsed = hasServices || exposed.length + reached.length > 0;
    return isUsed ? [{ slice, exposed, named, hasServices, reached, source }] : [];
  });
  return { translations, udpPodPorts: listed.filter(({ protocol }) => protocol === "udp").map(podPortOf), problems };
}

/** Whether a shared LAN, a policy or a peer's traffic for elsewhere can use the slice. */
export function carriesByTopology({ topology }: NumberedSlice): boolean {
  if (!topology) return false;
  return topology.shares.length > 0 || topology.transit || topology.exit !== undefined || topology.usesExit;
}

/** Whether anything at this site can use the slice. */
export function carriesAnything(slice: NumberedSlice, translations: readonly Translation[]): boolean {
  const isTranslated = translations.some((translation) => translation.slice === slice);
  return slice.attachment !== undefined || isTranslated || carriesByTopology(slice);
}
