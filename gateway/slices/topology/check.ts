// Checks one slice's `share`, `routes`, `relay`, `allow` and `peerCeilingKbps` against the slice, its peers and this host's networks.
import { protocolNumbers } from "../../../cnf/match/match.ts";
import { distinct } from "../../../native/collections/diff.ts";
import type { ProblemCode } from "../../../native/errors/problem.ts";
import {
  anyOverlap,
  contains,
  everything,
  hostOf,
  knownPrefix,
  lengthOf,
  networkOf,
  overlaps,
  parsePrefix,
  prefixFrom,
  privateRanges,
  without,
  type Address,
  type Prefix,
} from "../../../native/net/address.ts";
import type { DeviceName } from "../../../native/net/device-name.ts";
import { grouped } from "../../../native/parsing/extent.ts";
import { limits } from "../../../native/parsing/limits.ts";
import { didYouMean } from "../../../native/parsing/near-miss.ts";
import type { FieldPath } from "../../../native/parsing/origin.ts";
import { everyPeer, type AllowEntry, type ShareEntry, type TopologyOptions } from "../../settings/topology.ts";
import type { Slice } from "../model.ts";
import type { LocalNetwork } from "../slice-config.ts";
import type { Permit, Share, Topology } from "./model.ts";
import { elementCount } from "./permits.ts";

/** Ranges that are never behind a peer: this network, loopback, link-local, multicast and reserved. */
const specialRanges = ["0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/3"].map(knownPrefix);
/** All that is not on the Internet. 100.64.0.0/10 is the shared space of RFC 6598. */
export const nonPublicRanges = [...privateRanges, knownPrefix("100.64.0.0/10"), ...specialRanges];
const widestRouteLength = 8;
const markedProtocols: number[] = [protocolNumbers.tcp, protocolNumbers.icmp];

/** A range that a route must not take. `what` completes "it overlaps RANGE, …". */
export interface ReservedRange {
  prefix: Prefix;
  what: string;
  /**
   * Set if the range lies beyond a WAN, so that a lease or the hub can move it into a route. It is what this host itself
   * must still reach there.
   */
  beyondWan?: Prefix;
}

export interface CheckContext {
  cluster: string | undefined;
  slice: Slice & { localSubnet: Prefix };
  /** Each peer that has a gateway, with its part of the slice if that can be trusted. */
  peers: ReadonlyMap<string, Prefix[]>;
  lans: readonly DeviceName[];
  /** Of every device but our own tunnels, and the cluster's. */
  networks: readonly LocalNetwork[];
  /** False for `slicegate check`, which knows only the addresses that annotations give. */
  seesDevices: boolean;
  reserved: readonly ReservedRange[];
  exposedAddresses: readonly Address[];
  /** The LANs that earlier slices share, each with the ranges that its traffic goes there for. */
  sharedElsewhere: readonly { slice: string; subnet: Prefix; ranges: readonly Prefix[] }[];
  /** The routes that have run before. */
  formerRoutes: readonly Prefix[];
  /** Another slice that has some of the same addresses. */
  twin: string | undefined;
}

export interface Fault {
  /** Names what is wrong, wherever it stands in the list. */
  key: string;
  code: ProblemCode;
  /** Within the slice's options. */
  path: FieldPath;
  message: string;
}

export interface CheckedOptions extends Pick<Topology, "shares" | "routes" | "permits"> {
  relay?: string;
  /** The entries that these faults name are left out. */
  faults: Fault[];
}

function unknownPeer(name: string, path: FieldPath, { peers, slice }: CheckContext, remedy: string): Fault {
  // A site that differs only in its number is another site. Naming it would give it a removed site's access.
  const stem = (site: string): string => site.replace(/\d+/g, "");
  const hint = didYouMean(
    name,
    [...peers.keys()].filter((peer) => stem(peer) !== stem(name)),
  );
  const message = `no gateway of slice ${slice.name} leads to ${name}.${hint || ` If that site was removed, take it out. ${remedy}`}`;
  return { key: `${String(path[0])} peer ${name}`, code: "reference-unknown", path, message };
}

function lansOf(
  { subnet, interface: chosen }: ShareEntry,
  { lans, networks, seesDevices }: CheckContext,
): DeviceName[] {
  if (chosen) return lans.includes(chosen) ? [chosen] : [];
  return lans.filter((lan) => {
    const own = networks.filter(({ device }) => device === lan);
    return own.some(({ prefix }) => overlaps(prefix, subnet)) || (!seesDevices && own.length === 0);
  });
}

function whyNotMapped(as: Prefix, { slice, networks, exposedAddresses }: CheckContext): string | undefined {
  if (!contains(slice.localSubnet, as))
    return `${as} is not in this site's part of the slice, ${slice.localSubnet}. Choose a subnet there.`;
  const own = networks.flatMap(({ device, prefix }) => (device ? hostOf(prefix) : []));
  const taken = [...own, ...exposedAddresses].find((address) => contains(as, address));
  return taken && `${as} holds ${taken}, which this host has or exposes. Choose a free subnet of ${slice.localSubnet}.`;
}

function whyNotShared(entry: ShareEntry, ranges: readonly Prefix[], context: CheckContext): string | undefined {
  const { subnet, interface: chosen } = entry;
  const { slice, networks, lans, sharedElsewhere } = context;
  if (overlaps(subnet, slice.subnet))
    return `${subnet} overlaps the slice's own subnet, ${slice.subnet}. A network that is numbered there is the slice's interface, and needs no share.`;
  if (lansOf(entry, context).length === 0) {
    return chosen
      ? `${chosen} is not a LAN. List it under lans.`
      : `no LAN has an address in ${subnet}. List its device under lans, or set interface if it lies behind a router.`;
  }
  const foreign = networks.find(({ device, prefix, isWan }) => {
    // A WAN's lease may overlap a LAN for a while. The filter keeps the slice off that WAN.
    return !isWan && !(device && lans.includes(device)) && overlaps(prefix, subnet);
  });
  if (foreign)
    return `${subnet} overlaps ${networkOf(foreign.prefix)} of ${foreign.device ?? "the cluster"}, which is no LAN. Share a smaller subnet.`;
  const rival = sharedElsewhere.find((other) => overlaps(other.subnet, subnet) && anyOverlap(other.ranges, ranges));
  return rival && `slice ${rival.slice} shares it too, and has the same addresses. Share it with one of the two.`;
}

function checkShares({ share, routes }: TopologyOptions, context: CheckContext, faults: Fault[]): Share[] {
  const ranges = [context.slice.subnet, ...Object.values(routes).flat()];
  return share.flatMap((entry, index) => {
    const { subnet, as } = entry;
    const unshared = whyNotShared(entry, ranges, context);
    const message = unshared ?? (as && whyNotMapped(as, context));
    if (!message) return { subnet, as: as ?? subnet, devices: lansOf(entry, context) };
    const path = ["share", index, unshared ? "subnet" : "as"];
    faults.push({ key: `share ${subnet} ${as ?? ""}`, code: "subnet-refused", path, message });
    return [];
  });
}

export function isRoutable(subnet: Prefix): boolean {
  return lengthOf(subnet) >= widestRouteLength && !specialRanges.some((range) => overlaps(range, subnet));
}

/**
 * Returns the parts of a route that may be used. A route that has run keeps running when a reserved range moves into it.
 * It goes round one of this site's own networks. It does not go round what lies beyond a WAN, or a lease or the hub
 * could draw its traffic out there in clear text.
 */
function checkRoute(subnet: Prefix, path: FieldPath, context: CheckContext, faults: Fault[]): Prefix[] {
  const refuse = (message: string): unknown =>
    faults.push({ key: `route ${subnet}`, code: "subnet-refused", path, message });
  if (!isRoutable(subnet)) {
    refuse(`${subnet} is no site's subnet. For the Internet, give a policy the member { slice, peer }.`);
    return [];
  }
  const taken = context.reserved.filter(({ prefix }) => overlaps(prefix, subnet));
  const [first] = taken;
  if (!first) return [subnet];
  refuse(
    `${subnet} overlaps ${first.prefix}, ${first.what}. List a smaller subnet, or have the peer share it with as.`,
  );
  const holes = taken.flatMap(({ prefix, beyondWan }) => (beyondWan ? [] : prefix));
  return context.formerRoutes.includes(subnet) ? without(subnet, holes) : [];
}

function checkRoutes({ routes }: TopologyOptions, context: CheckContext, faults: Fault[]): Topology["routes"] {
  const checked = Object.entries(routes).flatMap(([peer, subnets]) => {
    const usable = subnets.flatMap((subnet, index) => checkRoute(subnet, ["routes", peer, index], context, faults));
    if (context.peers.has(peer)) return usable.map((subnet) => ({ peer, subnet }));
    faults.push(unknownPeer(peer, ["routes", peer], context, "List subnets that lie beyond a relay under the relay."));
    return [];
  });
  return checked.slice(0, limits.routesPerSlice);
}

function checkRelay({ relay }: TopologyOptions, context: CheckContext, faults: Fault[]): string | undefined {
  if (relay === undefined || context.peers.has(relay)) return relay;
  const message = `${relay} is this site, which would be a loop. On the relay itself, set transit in its place.`;
  faults.push(
    relay === context.cluster
      ? { key: "relay loop", code: "value-invalid", path: ["relay"], message }
      : unknownPeer(relay, ["relay"], context, "Name a peer that has a gateway here."),
  );
  return undefined;
}

function checkAllow(
  allow: readonly AllowEntry[],
  routes: Topology["routes"],
  shares: readonly Share[],
  context: CheckContext,
  faults: Fault[],
): Permit[] {
  const inside = [...nonPublicRanges, ...routes.map(({ subnet }) => subnet), ...shares.map(({ as }) => as)];
  const internet = allow.some(({ to }) => to.includes("internet")) ? without(everything(4), inside) : [];
  const rangesOf = (name: string, path: FieldPath): Prefix[] => {
    const subnet = parsePrefix(name);
    if (subnet) return [subnet];
    const part = context.peers.get(name);
    if (!part) faults.push(unknownPeer(name, path, context, "Give a site that lies beyond a relay by its subnet."));
    return [...(part ?? []), ...routes.flatMap((route) => (route.peer === name ? route.subnet : []))];
  };
  let elements = 0;
  return allow.flatMap(({ from, to, protocols, ports }, index) => {
    const targets = to.filter((name) => name !== "gateway");
    const permit = {
      index,
      sources: distinct(from.flatMap((name) => rangesOf(name, ["allow", index, "from"]))),
      destinations: targets.flatMap((name) =>
        name === "internet" ? internet : rangesOf(name, ["allow", index, "to"]),
      ),
      opensGateway: to.includes("gateway"),
      protocols,
      ports,
    };
    // Only these two protocols' replies keep the mark that tells the slices apart.
    const isMarked = protocols.length > 0 && protocols.every((one) => markedProtocols.includes(one));
    if (permit.opensGateway && context.twin !== undefined && !isMarked) {
      const message = `slice ${context.twin} has the same addresses, so this host's replies could go there. With gateway, set protocol: tcp.`;
      faults.push({ key: "allow twin", code: "value-invalid", path: ["allow", index], message });
      return [];
    }
    const before = elements;
    elements += elementCount(permit);
    if (elements <= limits.allowElementsPerSlice) return permit;
    const message = `from here on the list has more than ${grouped(limits.allowElementsPerSlice)} combinations of source, destination, protocol and port. Use wider subnets.`;
    if (before <= limits.allowElementsPerSlice)
      faults.push({ key: "allow limit", code: "limit-exceeded", path: ["allow", index], message });
    return [];
  });
}

/** Returns what can be used of the options, and a fault for each entry that cannot. */
export function checkOptions(options: TopologyOptions, context: CheckContext): CheckedOptions {
  const faults: Fault[] = [];
  const shares = checkShares(options, context, faults);
  const routes = checkRoutes(options, context, faults);
  const relay = checkRelay(options, context, faults);
  const permits = options.allow && checkAllow(options.allow, routes, shares, context, faults);
  for (const peer of Object.keys(options.peerCeilingKbps))
    if (peer !== everyPeer && !context.peers.has(peer))
      faults.push(unknownPeer(peer, ["peerCeilingKbps", peer], context, "Name a peer that has a gateway here."));
  return { shares, routes, relay, permits, faults };
}

/** Returns the range of one address beyond a WAN. */
export function reservedAddress(address: Address, what: string): ReservedRange {
  const prefix = prefixFrom(address);
  return { prefix, what, beyondWan: prefix };
}

/** Returns what the guards must leave open of these ranges. */
export function openRanges(reserved: readonly ReservedRange[]): Prefix[] {
  return reserved.map(({ prefix, beyondWan }) => beyondWan ?? prefix);
}
