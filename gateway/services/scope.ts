// What a slice's services depend on, apart from the services themselves. It is plain data, so two can be compared.
import { isDeepStrictEqual } from "node:util";
import { distinct } from "../../native/collections/diff.ts";
import type { Subject } from "../../native/errors/problem.ts";
import {
  contains,
  knownPrefix,
  mapAddress,
  networkOf,
  overlaps,
  without,
  type Address,
  type Prefix,
} from "../../native/net/address.ts";
import type { SliceOptions } from "../settings/slices.ts";
import type { Gateway, Slice } from "../slices/model.ts";
import { upstreamBlock } from "../slices/numbers.ts";
import type { ResolvedExpose, Translation } from "../slices/translation.ts";
import type { Backend, LocalExport } from "./model.ts";
import { portName, type ServicePort } from "./offer.ts";
import { rangeOf, type Range } from "./ranges.ts";

export interface Peer {
  site: string;
  gatewayKey: string;
  /** Its part of the slice. */
  part?: Prefix;
}

export interface Scope {
  slice: string;
  subject: Subject;
  /** This site's name. */
  site: string;
  subnet: Prefix;
  localSubnet?: Prefix;
  /** The slice's namespaces. Undefined without a cluster, where every name is taken. */
  namespaces?: string[];
  /** This pod's address on the cluster network. */
  podAddress?: Address;
  /** The kernel has the slice's sets. */
  hasSets: boolean;
  /** By NAMESPACE/NAME, from `expose`. */
  named: ReadonlyMap<string, LocalExport>;
  /** The addresses to hand out, and those among them that are in other use. */
  addresses: { ranges: Range[]; taken: Range[] };
  takenPorts: number[];
  /** No export may lead to these. */
  forbidden: Range[];
  aliases: string[];
  spread: string[];
  peers: Peer[];
  relay?: Peer;
  transit: boolean;
}

export interface ScopeInputs {
  site: string;
  slice: Slice;
  slices: readonly Slice[];
  gateways: readonly Gateway[];
  translation: Translation | undefined;
  options: SliceOptions | undefined;
  namespaces: string[] | undefined;
  podAddress: Address | undefined;
  ownAddresses: readonly Address[];
  takenPorts: number[];
  /** The attachment's addresses, with their lengths. */
  onLink: readonly Prefix[];
}

/** `slicegate attachment` gives the gateway the first address, and the apps those from the 16th on. */
const reservedOffsets = { first: 2, last: 15 } as const;
const special = ["0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/3"].map(knownPrefix);

/**
 * Returns the addresses to hand out. By default they are those of this site's part that no host of the attachment can
 * have, and the few that `attachment` keeps free. The first /24 comes first, as upstream's server passes no other.
 */
function addressRanges({ slice: { localSubnet, via }, options, onLink }: ScopeInputs): Range[] {
  const chosen = options?.serviceAddresses;
  if (!localSubnet) return [];
  if (chosen) return contains(localSubnet, chosen) ? [rangeOf(chosen)] : [];
  // Behind a router, any address of the part may be an app's, and ARP cannot tell.
  if (via) return [];
  const block = upstreamBlock(localSubnet);
  const used = onLink.map(networkOf);
  const [start, end] = rangeOf(localSubnet);
  const reserved: Range = [start + reservedOffsets.first, Math.min(end, start + reservedOffsets.last)];
  return [
    ...without(block, used).map(rangeOf),
    ...(used.some((prefix) => overlaps(prefix, block)) && reserved[0] <= reserved[1] ? [reserved] : []),
    ...without(localSubnet, [block, ...used]).map(rangeOf),
  ];
}

function takenRanges({ slice, gateways, translation, options, ownAddresses, onLink }: ScopeInputs): Range[] {
  const tunnelEnds = gateways.flatMap(({ readiness }) =>
    readiness.state === "ready" ? [readiness.pairing.local.vpnIp, readiness.pairing.remote.vpnIp] : [],
  );
  const single = [
    ...ownAddresses,
    ...tunnelEnds,
    ...(translation ? [translation.source] : []),
    ...(options?.expose.flatMap(({ address }) => address ?? []) ?? []),
  ];
  const edges = onLink.flatMap((prefix) => rangeOf(prefix)).map((value): Range => [value, value]);
  return [...distinct(single).map(rangeOf), ...edges, ...(slice.topology?.shares.map(({ as }) => rangeOf(as)) ?? [])];
}

/**
 * Returns the host of a shared LAN that can be exported as it is, at its mapped address: it serves all the entries, on
 * their own ports. An attachment cannot reach a LAN, so its hosts would need a translated address.
 */
function sharedHost({ attachment, topology }: Slice, entries: readonly ResolvedExpose[]): Backend | undefined {
  const address = entries[0]?.endpoints[0]?.address;
  const share = address && topology?.shares.find(({ subnet, as }) => as !== subnet && contains(subnet, address));
  const isPlain = ({ address: chosen, port, endpoints }: ResolvedExpose): boolean =>
    !chosen && isDeepStrictEqual(endpoints, [{ address, port }]);
  if (!address || !share || attachment || !entries.every(isPlain)) return undefined;
  const sliceAddress = mapAddress(address, share.subnet, share.as);
  return { address, sliceAddress, isOnLan: true, isReady: true, ports: entries.map(({ port }) => port) };
}

function namedExport(slice: Slice, entries: readonly ResolvedExpose[]): LocalExport {
  const ports = entries.map(({ protocol, port }): ServicePort => {
    const unnamed = { name: "", protocol: protocol === "tcp" ? "TCP" : "UDP", port } as const;
    return { ...unnamed, name: portName(unnamed) };
  });
  const backends = entries.flatMap(({ endpoints }, index) =>
    endpoints.map(({ address, port }) => ({
      address,
      isReady: true,
      ports: ports.map((_, place) => (place === index ? port : 0)),
    })),
  );
  const host = sharedHost(slice, entries);
  return { slice: slice.name, ports, backends: host ? [host] : backends, address: entries[0]?.address };
}

function namedExports({ slice, translation }: ScopeInputs): Map<string, LocalExport> {
  const entries = translation?.named ?? [];
  return new Map(
    distinct(entries.map(({ name }) => name ?? "")).map((written) => [
      written.split(".").reverse().join("/"),
      namedExport(
        slice,
        entries.filter(({ name }) => name === written),
      ),
    ]),
  );
}

export function scopeOf(inputs: ScopeInputs): Scope {
  const { site, slice, slices, gateways, translation, options, namespaces, podAddress, ownAddresses } = inputs;
  const { name, subject, subnet, localSubnet, topology } = slice;
  const peers = gateways.flatMap(({ peer, key, remoteSubnet }): Peer[] =>
    peer === undefined || peer === site ? [] : [{ site: peer, gatewayKey: key, part: remoteSubnet }],
  );
  return {
    slice: name,
    subject: { object: subject.object, namespace: subject.namespace },
    site,
    subnet,
    localSubnet,
    namespaces,
    podAddress,
    hasSets: translation?.hasServices ?? false,
    named: namedExports(inputs),
    addresses: { ranges: addressRanges(inputs), taken: takenRanges(inputs) },
    takenPorts: inputs.takenPorts,
    forbidden: [...special, ...ownAddresses, ...slices.flatMap(({ closedRanges }) => closedRanges)].map(rangeOf),
    aliases: options?.aliases ?? [],
    spread: options?.spread ?? [],
    peers,
    relay: peers.find(({ gatewayKey }) => gatewayKey === topology?.relay?.gatewayKey),
    transit: topology?.transit ?? false,
  };
}
