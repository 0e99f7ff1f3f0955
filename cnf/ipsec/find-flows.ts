// Works out which traffic belongs to which tunnel. Routes, guards and `explain` all follow from the result.
import { distinct } from "../../native/collections/diff.ts";
import { problem, type Problem, type Subject } from "../../native/errors/problem.ts";
import {
  anyOverlap,
  contains,
  everything,
  familyOf,
  hostOf,
  isSpecial,
  isWithin,
  networkOf,
  prefixFrom,
  without,
  type Address,
  type Prefix,
} from "../../native/net/address.ts";
import { loopback, type DeviceName } from "../../native/net/device-name.ts";
import { prefixesOf, presentPrefixesOf, type Network } from "../../native/net/network.ts";
import { mainTable } from "../../native/net/routing.ts";
import type { Roles } from "../roles.ts";
import type { UsersRouting } from "../sdewan/routes.ts";
import {
  addressesOfRemote,
  isTunnelDevice,
  isTunnelRoute,
  kindOf,
  localSubnetsOf,
  outsideDevices,
  peersOf,
  remoteSubnetsOf,
} from "./flows.ts";
import { ipv6Bypasses } from "./ipv6-bypass.ts";
import type { InnerRoute, Ipsec, IpsecChild, IpsecFacts, IpsecTunnel, ProtectedFlow } from "./model.ts";
import type { ResolvedTunnels } from "./resolve.ts";
import { isWide } from "./selectors.ts";

const anywhere = [everything(4), everything(6)];

export interface Surroundings {
  roles: Roles;
  network: Network;
  /** With the pod's resolvers, which are also in `resolvers`. */
  clusterNetworks: readonly Prefix[];
  resolvers: readonly Prefix[];
  usersRoutes: UsersRouting["routes"];
  nextHops: readonly Address[];
  forwardsIpv6: boolean;
  hasIpv6Wan: boolean;
}

type Owner = Pick<ProtectedFlow, "object" | "device">;

function heldBy(subnets: readonly Prefix[], parts: readonly Prefix[]): Prefix[] {
  return parts.filter((part) => isWithin(subnets, part));
}

class FlowFinder {
  readonly flows: ProtectedFlow[] = [];
  readonly problems: Problem[] = [];
  /** The first flow with a device for each subnet, of those that do not ask for a certain source. */
  private readonly holders = new Map<Prefix, Owner>();
  /** The networks on this side, but for the cluster's. A remote subnet that holds one does not take it. */
  private readonly inside: Prefix[];
  /** The destinations of other programs' routes to this side. Only a wider remote subnet leaves one alone. */
  private readonly routedInside: Prefix[];
  /** The remote subnets that are closed to every source, before anything is left out. */
  private readonly stated: Prefix[] = [];
  private readonly lanNetworks: Prefix[];
  private readonly wanPrefixes: Prefix[];
  /** The devices with a default route that are neither WANs nor LANs, such as a pod's cluster network. */
  private readonly otherUplinks: DeviceName[];
  /** What this host sends from these must stay out of a tunnel for everything, or it would lose its API servers. */
  private readonly uplinkAddresses: Prefix[];
  /** Those that this host can send from, a LAN's first. */
  private readonly ownAddresses: Address[];

  constructor(
    private readonly surroundings: Surroundings,
    innerRoutes: readonly InnerRoute[],
    devices: DeviceName[],
    private readonly facts: IpsecFacts,
  ) {
    const { roles, network, usersRoutes } = surroundings;
    const outside = outsideDevices(roles);
    const isInside = (name: DeviceName | undefined): boolean =>
      name !== undefined && name !== loopback && !outside.includes(name) && !isTunnelDevice(name, { devices });
    const prefixesOn = (names: DeviceName[]): Prefix[] =>
      names.flatMap((name) => prefixesOf(network.devices.get(name)));
    this.inside = [
      ...prefixesOn([...network.devices.keys()].filter(isInside)).map(networkOf),
      ...usersRoutes.flatMap(({ table, device, destination }) =>
        table === mainTable && isInside(device) ? destination : [],
      ),
    ];
    this.routedInside = innerRoutes.flatMap(({ device, destination }) => (isInside(device) ? destination : []));
    this.lanNetworks = prefixesOn([...roles.lans]).map(networkOf);
    this.wanPrefixes = prefixesOn(outside);
    const defaults = distinct(network.defaultRoutes.map(({ device }) => device));
    this.otherUplinks = defaults.filter((name) => !roles.lans.includes(name) && !outside.includes(name));
    this.uplinkAddresses = prefixesOn([...outside, ...this.otherUplinks]).map((prefix) => prefixFrom(hostOf(prefix)));
    this.ownAddresses = distinct([...roles.lans, ...network.devices.keys()])
      .flatMap((name) => presentPrefixesOf(network.devices.get(name)).map(hostOf))
      .filter((address) => !isSpecial(address));
  }

  /**
   * What is left out of a remote subnet may be the peer's too, so it must not take an uplink when its own route is gone. The
   * cluster may lie beyond a host's WAN, but never beyond one that a pod's annotations list.
   */
  get leftOut(): Ipsec["leftOut"] {
    const { roles, clusterNetworks } = this.surroundings;
    const outside = outsideDevices(roles);
    const own = heldBy(this.stated, [...this.inside, ...this.routedInside]);
    const behindLans = heldBy(this.stated, [...this.lanNetworks, ...this.routedInside]);
    return [
      { subnets: behindLans.filter((subnet) => !anyOverlap([subnet], clusterNetworks)), closedOn: this.otherUplinks },
      { subnets: own.filter((subnet) => !anyOverlap([subnet], this.wanPrefixes)), closedOn: outside },
      {
        subnets: heldBy(this.stated, clusterNetworks),
        closedOn: outside.filter((name) => roles.annotated.includes(name)),
      },
    ].filter(({ subnets, closedOn }) => subnets.length > 0 && closedOn.length > 0);
  }

  addRoute({ origin, device, destination }: UsersRouting["routes"][number]): void {
    const { lans, attachments } = this.surroundings.roles;
    if (isWide(destination) && lans.length + attachments.length === 0)
      this.warn(origin, `It leads ${destination} into a tunnel, but only for LANs, and there is none. List the lans.`);
    this.add({ object: origin.object, device }, [destination], anywhere, true);
  }

  addTunnel(tunnel: IpsecTunnel, child: IpsecChild, isRunning: boolean): void {
    const { subject, isRouteBased } = tunnel;
    const local = localSubnetsOf(tunnel, child, this.facts);
    const remote = remoteSubnetsOf(tunnel, child, this.facts);
    const warn = (message: string): void => this.warn(subject, message);
    const device = isRunning ? tunnel.device : undefined;
    for (const subnet of remote.filter((one) => !isRouteBased || !isWide(one))) {
      const rival = !isWide(subnet) || local.some(isWide) ? this.holders.get(subnet) : undefined;
      if (rival && device && rival.device !== device)
        warn(`${rival.object} leads to ${subnet} too, and may get its traffic. Remove it from one of them.`);
      if (isWide(subnet)) continue;
      if (this.inside.includes(subnet) || this.surroundings.clusterNetworks.includes(subnet))
        warn(
          `Its remote subnet ${subnet} is a network of this site, and stays here. Check that local_subnet and remote_subnet are not swapped, or renumber one end.`,
        );
      const covered = this.wanPrefixes.find((prefix) => contains(subnet, prefix));
      if (covered)
        warn(
          `Its remote subnet ${subnet} holds a WAN's network, ${networkOf(covered)}. There, only the next hop is reached outside the tunnel.`,
        );
    }
    for (const pool of tunnel.pools) {
      const lan = this.lanNetworks.find((network) => anyOverlap([network], pool.subnets));
      if (lan)
        warn(
          `Its pool ${pool.text} overlaps the LAN ${lan}, whose hosts cannot answer the peers, as this host does not answer ARP for them. Use a range that no LAN has.`,
        );
    }
    const hasSources = child.local.length + tunnel.virtualAddresses.length > 0;
    if (!isRouteBased && !hasSources && remote.some(isWide))
      warn(`The connection ${child.name} leads to the whole Internet, but from no network. Give it a local_subnet.`);
    this.add({ object: subject.object, device }, remote, local, !isRouteBased && hasSources);
  }

  /** A subnet that stands for the Internet is taken only with `takesWide`, and only from the local subnets. */
  add(owner: Owner, remote: Prefix[], local: Prefix[], takesWide: boolean): void {
    const { clusterNetworks } = this.surroundings;
    const holes = [...this.inside, ...clusterNetworks, ...local.filter((subnet) => !remote.includes(subnet))];
    for (const family of distinct(remote.map(familyOf))) {
      const ofFamily = (prefixes: Prefix[]): Prefix[] => prefixes.filter((prefix) => familyOf(prefix) === family);
      const ownAddress = this.ownAddresses.find((address) => isWithin(ofFamily(local), address));
      for (const subnet of ofFamily(remote).filter((one) => !isWide(one))) {
        this.stated.push(subnet);
        const routed = this.routedInside.filter((other) => other !== subnet);
        this.push({ ...owner, subnet, ownAddress }, [...holes, ...routed]);
      }
      if (takesWide) for (const subnet of ofFamily(remote).filter(isWide)) this.addWide(owner, subnet, ofFamily(local));
    }
  }

  private addWide(owner: Owner, subnet: Prefix, local: Prefix[]): void {
    const { clusterNetworks, resolvers } = this.surroundings;
    const named = local.flatMap((one) => (isWide(one) ? [] : without(one, this.uplinkAddresses)));
    // The LANs may use a pod's resolver too, and the pod's own queries come from an uplink's address.
    const cluster = clusterNetworks.filter((range) => !resolvers.includes(range));
    for (const sources of [named, local.filter(isWide)])
      if (sources.length > 0) this.push({ ...owner, subnet, sources }, cluster);
  }

  private push(stated: Omit<ProtectedFlow, "destinations">, holes: readonly Prefix[]): void {
    const { subnet, device } = stated;
    const flow = { ...stated, destinations: without(subnet, heldBy([subnet], holes)) };
    if (flow.destinations.length === 0) return;
    this.flows.push(flow);
    if (device && kindOf(flow) !== "fromSubnets" && !this.holders.has(subnet)) this.holders.set(subnet, flow);
  }

  private warn(subject: Subject, message: string): void {
    this.problems.push(problem("ipsec-overlap", subject, message));
  }
}

/**
 * Closes what a refused resource states. While an earlier version of it runs, that loses nothing, and a subnet that
 * stands for the Internet is left alone: a slip in the type or the local subnets would cut off every LAN.
 */
function addRefused(finder: FlowFinder, { refused, facts }: ResolvedTunnels): void {
  for (const { object, running, isRouteBased, remote: peer, connections } of refused) {
    const carried = running?.children.flatMap((child) => remoteSubnetsOf(running, child, facts)) ?? [];
    for (const { local, remote, isToPeer } of connections) {
      const peers = isToPeer ? addressesOfRemote(peer, facts).map((address) => prefixFrom(address)) : [];
      const added = [...remote, ...peers].filter((subnet) => !isWithin(carried, subnet));
      finder.add({ object }, added, [...(local ?? anywhere), ...carried], !isRouteBased && !running);
    }
  }
}

/** Completes the tunnels with their flows. Where two flows have the same subnet and sources, the first counts. */
export function withFlows(
  resolved: ResolvedTunnels,
  surroundings: Surroundings,
  innerRoutes: readonly InnerRoute[],
): { value: Ipsec; problems: Problem[] } {
  const { tunnels, wanted, refused, facts, devices, asksVirtual, asksVirtualForInternet } = resolved;
  const routes = surroundings.usersRoutes.filter((route) => isTunnelRoute(route, { devices }));
  const ipsec: Ipsec = {
    tunnels,
    facts,
    devices,
    asksVirtual,
    asksVirtualForInternet,
    refused: resolved.idle,
    flows: [],
    leftOut: [],
    transportPeers: [],
    nextHops: [],
  };
  if (wanted.length + refused.length + routes.length === 0) return { value: ipsec, problems: [] };

  const finder = new FlowFinder(surroundings, innerRoutes, devices, facts);
  for (const route of routes) finder.addRoute(route);
  for (const tunnel of wanted) {
    const running = tunnels.find(({ id }) => id === tunnel.id)?.children ?? [];
    for (const child of tunnel.children) {
      if (!surroundings.forwardsIpv6 && child.local.some(({ subnet }) => familyOf(subnet) === 6)) {
        const message = `The connection ${child.name} has IPv6 subnets, but this host does not forward IPv6. Give it an IPv6 WAN, or turn that on.`;
        finder.problems.push(problem("option-unsupported", tunnel.subject, message));
      }
      const isRunning = running.some(({ name }) => name === child.name);
      if (child.mode === "transport" && isRunning && facts.esp === "kernel")
        ipsec.transportPeers.push(...peersOf(tunnel, facts));
      else finder.addTunnel(tunnel, child, isRunning);
    }
  }
  addRefused(finder, resolved);
  const subjects = [...wanted.map(({ subject }) => subject), ...routes.map(({ origin }) => origin)];
  if (surroundings.hasIpv6Wan)
    finder.problems.push(...ipv6Bypasses(finder.flows, subjects, surroundings.roles, surroundings.network));
  const { flows, leftOut } = finder;
  const peers = wanted.flatMap((tunnel) => peersOf(tunnel, facts));
  const nextHops = distinct(surroundings.nextHops).filter(
    (hop) => !peers.includes(hop) && flows.some(({ sources, destinations }) => !sources && isWithin(destinations, hop)),
  );
  return {
    value: { ...ipsec, flows, leftOut, nextHops },
    problems: distinct(finder.problems, ({ object, message }) => object + message),
  };
}
