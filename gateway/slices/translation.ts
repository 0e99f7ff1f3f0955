// How apps with no address in a slice use it: `expose` lets peers in to one port, and `reach` lets the cluster out to one.
import { problem, type Problem } from "../../native/errors/problem.ts";
import { addressAt, contains, hostOf, isLinkLocal, isSpecial, type Address } from "../../native/net/address.ts";
import type { Allocator } from "../../native/net/allocator.ts";
import { prefixesOf, type Network } from "../../native/net/network.ts";
import type { SliceOptions } from "../settings/slices.ts";
import { destinationOf, type ExposedServices, type Destination } from "./endpoints.ts";
import type { NumberedSlice, Protocol } from "./model.ts";
import { hashedChoice } from "./numbers.ts";

export type Exposure = SliceOptions["expose"][number] & Omit<Destination, "fault">;

export type Reach = SliceOptions["reach"][number] & {
  /** Where the Service sends its connections in this pod. */
  podPort: number;
};

export interface Translation {
  slice: NumberedSlice;
  exposed: Exposure[];
  reached: Reach[];
  /** What peers see `reached` connections come from. */
  source: Address;
}

export interface TranslationInputs {
  options: ReadonlyMap<string, SliceOptions>;
  /** What host names have resolved to. */
  names: ReadonlyMap<string, Address[]>;
  services: ExposedServices;
  network: Network;
  inPod: boolean;
}

/** Above the kernel's ephemeral ports, so that no answer to this pod's own connections is taken for a Service's. */
export const podPorts = { first: 61_000, count: 4500 } as const;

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

export function resolveTranslations(
  slices: readonly NumberedSlice[],
  { options, names, services, network, inPod }: TranslationInputs,
  allocator: Allocator,
): { translations: Translation[]; udpPodPorts: number[]; problems: Problem[] } {
  const problems: Problem[] = [];
  const listed = [...options.values()].flatMap(({ reach }) => reach);
  // A new pod that has no state directory then takes the ports that the Services already have.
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
    const exposed = expose.flatMap((entry, index): Exposure[] => {
      const [service, resolved = []] = [services.get(entry.to.host), names.get(entry.to.host)];
      const { fault, ...destination } = destinationOf(entry, { service, resolved, isOwn, isAllowed });
      const stray = destination.endpoints.find((endpoint) => !isAllowed(endpoint.address));
      const whyStray =
        stray &&
        `${stray.address} is loopback, link-local, multicast or inside a slice. Name a Service of this cluster.`;
      if (!admits(`expose[${index}]`, whyNotLocal(entry.address, slice) ?? whyStray)) return [];
      if (fault) problems.push(problem("target-unanswering", subject, `slices.${name}.expose[${index}]: ${fault}`));
      return [{ ...entry, ...destination }];
    });
    const own = prefixesOf(attachment && network.devices.get(attachment), 4).map(hostOf);
    const source = address ?? own.find((one) => contains(localSubnet, one)) ?? addressAt(localSubnet, 1);
    const hasSource = admits("address", whyNotLocal(source, slice));
    const reached = reach
      .map((entry) => ({ ...entry, podPort: podPortOf(entry) }))
      .filter((entry, index) => admits(`reach[${index}]`, whyNotReached(entry, slice, inPod)) && hasSource);
    return exposed.length + reached.length > 0 ? [{ slice, exposed, reached, source }] : [];
  });
  return { translations, udpPodPorts: listed.filter(({ protocol }) => protocol === "udp").map(podPortOf), problems };
}

/** Whether anything at this site can use the slice. */
export function carriesAnything(slice: NumberedSlice, translations: readonly Translation[]): boolean {
  return slice.attachment !== undefined || translations.some((translation) => translation.slice === slice);
}
