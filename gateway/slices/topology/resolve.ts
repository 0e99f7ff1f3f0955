// Gives each slice its topology, and each gateway its lists of allowed addresses.
import type { NumberedWan } from "../../../cnf/model.ts";
import { distinct } from "../../../native/collections/diff.ts";
import { problem, type Problem } from "../../../native/errors/problem.ts";
import {
  addressAt,
  anyOverlap,
  contains,
  familyOf,
  hostOf,
  mapAddress,
  networkOf,
  outermost,
  overlaps,
  prefixFrom,
  without,
  type Prefix,
} from "../../../native/net/address.ts";
import type { DeviceName } from "../../../native/net/device-name.ts";
import { prefixesOf, type Network } from "../../../native/net/network.ts";
import { limits } from "../../../native/parsing/limits.ts";
import type { Origin } from "../../../native/parsing/origin.ts";
import type { SliceOptions } from "../../settings/slices.ts";
import { everyPeer, noTopologyOptions, topologyOptionsOf, type TopologyOptions } from "../../settings/topology.ts";
import type { Gateway, Slice } from "../model.ts";
import type { LocalNetwork } from "../slice-config.ts";
import { topologyAdvice } from "./advice.ts";
import { localRanges, remoteRanges } from "./allowed.ts";
import { isRoutable, nonPublicRanges, openRanges, type ReservedRange, type CheckContext } from "./check.ts";
import { chooseOptions, type ChosenOptions } from "./last-good.ts";
import type { AllowedAddresses, OwnAddress, Share, Topology } from "./model.ts";

export interface TopologyInputs {
  cluster: string | undefined;
  options: ReadonlyMap<string, SliceOptions>;
  /** Of the settings. */
  origin: Origin;
  /** By slice, the options that ran last. */
  previous: ReadonlyMap<string, TopologyOptions>;
  /** The routes that have run before. */
  formerRoutes: readonly { slice: string; range: Prefix }[];
  lans: readonly DeviceName[];
  networks: readonly LocalNetwork[];
  /** What no route may take: this host's networks, the slices' subnets, and what tunnels and probes are sent to. */
  reserved: readonly ReservedRange[];
  /** The policies' members that are peers. */
  exits: readonly NumberedWan[];
  network: Network;
}

export interface ResolvedTopologies {
  slices: Slice[];
  gateways: Gateway[];
  /** For the next `previous`. */
  options: Map<string, TopologyOptions>;
  /** By slice, the routes that are written and that run or have run. */
  carried: Map<string, Prefix[]>;
  problems: Problem[];
}

type PlacedSlice = CheckContext["slice"];

/**
 * Returns each peer's part of the slice. A gateway that does not run has not been checked, so its part counts only if
 * it takes nothing from another. Otherwise the hub could give one peer's name, and so its permits, to other sites.
 */
function peersOf({ subnet, localSubnet }: PlacedSlice, gateways: readonly Gateway[]): Map<string, Prefix[]> {
  const running = gateways.flatMap(({ readiness }) =>
    readiness.state === "ready" ? readiness.pairing.remote.subnet : [],
  );
  const peers = new Map<string, Prefix[]>();
  for (const { peer, remoteSubnet: part, readiness } of gateways) {
    const isFree = (one: Prefix): boolean =>
      contains(subnet, one) && ![localSubnet, ...running].some((other) => overlaps(other, one));
    const parts = part && (readiness.state === "ready" || isFree(part)) ? [part] : [];
    if (peer !== undefined) peers.set(peer, [...(peers.get(peer) ?? []), ...parts]);
  }
  return peers;
}

/** If several gateways lead to one peer, the first that runs stands for it. */
function gatewayTo(peer: string, gateways: readonly Gateway[]): Gateway | undefined {
  const all = gateways.filter((gateway) => gateway.peer === peer);
  return all.find(({ readiness }) => readiness.state === "ready") ?? all[0];
}

/** Returns the gateway that the settings name. Only if they name none, it is the first with `routeEntireSliceSubnet`. */
function chooseRelay(named: string | undefined, gateways: readonly Gateway[], problems: Problem[]): Topology["relay"] {
  const flagged = gateways.filter(({ readiness }) => readiness.state === "ready" && readiness.pairing.isRelay);
  const relay = named === undefined ? flagged[0] : gatewayTo(named, gateways);
  for (const { subject } of flagged.filter((gateway) => gateway !== relay)) {
    const message = `routeEntireSliceSubnet has no effect here, as the slice has one relay and that is ${named ?? relay?.peer ?? ""}. Remove one.`;
    problems.push(problem("option-unsupported", subject, message));
  }
  return relay?.peer === undefined ? undefined : { peer: relay.peer, gatewayKey: relay.key };
}

function ownAddressesOf(
  { attachment, localSubnet }: PlacedSlice,
  shares: readonly Share[],
  network: Network,
): OwnAddress[] {
  const within = (subnet: Prefix, as: Prefix, device: DeviceName | undefined): OwnAddress[] =>
    prefixesOf(device && network.devices.get(device), 4)
      .map(hostOf)
      .filter((real) => contains(subnet, real))
      .map((real) => ({ real, seen: mapAddress(real, subnet, as) }));
  return [
    ...within(localSubnet, localSubnet, attachment),
    ...shares.flatMap(({ subnet, as, devices }) => devices.flatMap((device) => within(subnet, as, device))),
  ];
}

function exitOf(shares: readonly Share[], { networks }: TopologyInputs): Topology["exit"] {
  const ipv4 = networks.filter(({ prefix }) => familyOf(prefix) === 4);
  const ownAddresses = distinct(ipv4.flatMap(({ device, prefix }) => (device ? hostOf(prefix) : [])));
  // This site's own networks are not the Internet, even if they have public addresses.
  const inside = ipv4.flatMap(({ isWan, prefix }) => (isWan ? [] : networkOf(prefix)));
  const own = [...ownAddresses.map((address) => prefixFrom(address)), ...inside, ...shares.map(({ subnet }) => subnet)];
  return { refused: outermost([...nonPublicRanges, ...own]), ownAddresses };
}

function topologyOf(
  slice: PlacedSlice,
  { options, checked: { shares, routes, permits } }: ChosenOptions,
  relay: Topology["relay"],
  inputs: TopologyInputs,
): Topology | undefined {
  const { transit, exit, allowAll } = options;
  const usesExit = inputs.exits.some(({ peer }) => peer?.slice === slice.name);
  if (!(shares.length + routes.length > 0 || transit || relay || exit || permits || allowAll || usesExit))
    return undefined;
  const ownAddresses = ownAddressesOf(slice, shares, inputs.network);
  const address = inputs.options.get(slice.name)?.address;
  return {
    shares,
    routes,
    transit,
    relay,
    exit: exit ? exitOf(shares, inputs) : undefined,
    usesExit,
    permits,
    allowAll,
    ranges: outermost([slice.subnet, ...routes.map(({ subnet }) => subnet), ...shares.map(({ as }) => as)]),
    ownAddresses,
    source:
      address && contains(slice.localSubnet, address)
        ? address
        : (ownAddresses[0]?.seen ?? addressAt(slice.localSubnet, 1)),
  };
}

/**
 * Returns the lists of each gateway that runs, by its key. Only a relay that the settings name carries other peers'
 * `routes`: one that a resource names, which may come from the hub, gets nothing beyond the slice's subnet.
 */
function allowedOf(
  slice: PlacedSlice,
  topology: Topology,
  gateways: readonly Gateway[],
  isRelayNamed: boolean,
  exits: readonly NumberedWan[],
): [string, AllowedAddresses][] {
  const local = localRanges(slice.localSubnet, topology);
  return gateways.flatMap((gateway): [string, AllowedAddresses][] => {
    const { key, peer: name = "", readiness } = gateway;
    if (readiness.state !== "ready") return [];
    const isFirst = gatewayTo(name, gateways) === gateway;
    const routes = topology.routes.flatMap(({ peer, subnet }) => (isFirst && peer === name ? subnet : []));
    const others = isRelayNamed ? topology.routes.filter(({ peer }) => peer !== name) : [];
    const relayed = topology.relay?.gatewayKey === key ? remoteRanges(slice, { ...topology, routes: others }) : [];
    const exit = exits.find(({ peer }) => isFirst && peer?.slice === slice.name && peer.name === name);
    return [[key, { peer: [readiness.pairing.remote.subnet, ...routes], relayed, local, exit }]];
  });
}

function writtenRoutes({ routes }: TopologyOptions = noTopologyOptions): Prefix[] {
  return Object.values(routes).flat().filter(isRoutable);
}

/** Returns the name of another slice whose subnet or routes overlap this one's. */
function twinOf(slice: Slice, slices: readonly Slice[], { options }: TopologyInputs): string | undefined {
  const rangesOf = ({ name, subnet }: Slice): Prefix[] => [subnet, ...writtenRoutes(options.get(name))];
  if (!options.get(slice.name)?.allow) return undefined;
  const own = rangesOf(slice);
  return slices.find((other) => other !== slice && anyOverlap(own, rangesOf(other)))?.name;
}

/** Returns the gateway with its lists and its peer's ceiling, or as it is if it has neither. */
function withPeerOptions(gateway: Gateway, allowed: AllowedAddresses | undefined, options?: TopologyOptions): Gateway {
  const ceilings = new Map(Object.entries(options?.peerCeilingKbps ?? {}));
  const peerCeilingKbps = ceilings.get(gateway.peer ?? everyPeer) ?? ceilings.get(everyPeer);
  return allowed || peerCeilingKbps ? { ...gateway, allowed, peerCeilingKbps } : gateway;
}

/**
 * Checks the slices' options, and returns the slices and gateways with what follows from them. A slice that uses none
 * of them, and its gateways, are returned as they are.
 */
export function resolveTopologies(
  slices: readonly Slice[],
  gateways: readonly Gateway[],
  inputs: TopologyInputs,
): ResolvedTopologies {
  const problems: Problem[] = [];
  const allowed = new Map<string, AllowedAddresses>();
  const options = new Map<string, TopologyOptions>();
  const carried = new Map<string, Prefix[]>();
  const open = openRanges(inputs.reserved);
  const sharedElsewhere: CheckContext["sharedElsewhere"][number][] = [];

  const resolved = slices.map((plain): Slice => {
    const { name, localSubnet } = plain;
    if (!localSubnet || plain.closedRanges.length === 0) return plain;
    const slice = { ...plain, localSubnet };
    const own = gateways.filter((gateway) => gateway.slice === name);
    const written = inputs.options.get(name);
    const context: CheckContext = {
      ...inputs,
      slice,
      seesDevices: inputs.network.devices.size > 0,
      peers: peersOf(slice, own),
      exposedAddresses: written?.expose.flatMap(({ address }) => address ?? []) ?? [],
      sharedElsewhere,
      twin: twinOf(plain, slices, inputs),
      formerRoutes: inputs.formerRoutes.flatMap((route) => (route.slice === name ? route.range : [])),
    };
    const current = written ? topologyOptionsOf(written) : noTopologyOptions;
    const chosen = chooseOptions(current, inputs.previous.get(name), context, inputs.origin);
    options.set(name, chosen.options);
    problems.push(...chosen.problems);
    const topology = topologyOf(slice, chosen, chooseRelay(chosen.options.relay, own, problems), inputs);
    // A route is closed even while it does not run, as when its peer has not come yet.
    const routes = writtenRoutes(chosen.options);
    const closedRanges = distinct([...plain.closedRanges, ...routes.flatMap((route) => without(route, open))]);
    const running = chosen.checked.routes.map(({ subnet }) => subnet);
    const hasRun = (route: Prefix): boolean => context.formerRoutes.includes(route) || running.includes(route);
    carried.set(name, routes.filter(hasRun));
    if (!topology) return closedRanges.length > plain.closedRanges.length ? { ...plain, closedRanges } : plain;

    if (chosen.problems.length === 0) problems.push(...topologyAdvice(context, topology, current, inputs.origin));
    sharedElsewhere.push(...topology.shares.map(({ subnet }) => ({ slice: name, subnet, ranges: topology.ranges })));
    const isRelayNamed = chosen.checked.relay !== undefined;
    for (const [key, lists] of allowedOf(slice, topology, own, isRelayNamed, inputs.exits)) allowed.set(key, lists);
    return { ...plain, topology, closedRanges };
  });

  // An absent slice must not come back without its `allow`.
  const absent = [...inputs.previous].filter(([name, { allow }]) => !options.has(name) && allow);
  return {
    slices: resolved,
    gateways: gateways.map((gateway) => withPeerOptions(gateway, allowed.get(gateway.key), options.get(gateway.slice))),
    options: new Map([...options, ...absent.slice(0, limits.slices)]),
    carried,
    problems,
  };
}
