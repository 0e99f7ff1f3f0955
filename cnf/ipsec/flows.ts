// Works out which traffic belongs to which tunnel. Routes, guards and `explain` all follow from the result.
import { distinct } from "../../native/collections/diff.ts";
import { problem, type Problem } from "../../native/errors/problem.ts";
import {
  contains,
  everything,
  familyOf,
  hostOf,
  isSpecial,
  isWithin,
  networkOf,
  parseAddress,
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
import { absentDevice } from "./devices.ts";
import type { Ipsec, IpsecChild, IpsecFacts, IpsecTunnel, ProtectedFlow } from "./model.ts";
import type { ResolvedTunnels } from "./resolve.ts";
import { isWide } from "./selectors.ts";
import { subnetsOf } from "./user-space.ts";

const anywhere = [everything(4), everything(6)];

export interface Surroundings {
  roles: Roles;
  network: Network;
  clusterNetworks: readonly Prefix[];
  usersRoutes: UsersRouting["routes"];
  nextHops: readonly Address[];
  forwardsIpv6: boolean;
}

/** The devices on which a packet is on the Internet. */
export function outsideDevices({ wans, retired, implicitUplinks }: Roles): DeviceName[] {
  return [...wans, ...retired, ...implicitUplinks];
}

/** The addresses that the peer has, or is known to call from. */
export function peersOf({ id, remote }: IpsecTunnel, facts: IpsecFacts): Address[] {
  const given = parseAddress(remote ?? "");
  return given ? [given] : (facts.tunnels.get(id)?.peerAddresses ?? []);
}

/** What a connection leads to. With no `remote_subnet` that is the pools, or else the peer itself. */
export function remoteSubnetsOf(tunnel: IpsecTunnel, child: IpsecChild, facts: IpsecFacts): Prefix[] {
  const stated = [...subnetsOf(child.remote), ...tunnel.pools.flatMap(({ subnets }) => subnets)];
  return stated.length > 0 ? stated : peersOf(tunnel, facts).map((address) => prefixFrom(address));
}

/** With no `local_subnet` it is the virtual addresses, or else this end's own. Those are known only while it is up. */
function localSubnetsOf({ id, virtualAddresses }: IpsecTunnel, child: IpsecChild, facts: IpsecFacts): Prefix[] {
  const live = facts.tunnels.get(id);
  const own = virtualAddresses.length > 0 ? live?.virtualAddresses : live?.localAddress && [live.localAddress];
  return child.local.length > 0 ? subnetsOf(child.local) : (own ?? []).map((address) => prefixFrom(address));
}

/** A CNFRoute of the main table by a tunnel's device. It is routed and guarded as a remote subnet is. */
export function isTunnelRoute(
  { table, device, destination }: UsersRouting["routes"][number],
  ipsec: Pick<Ipsec, "devices">,
): boolean {
  return table === mainTable && !isWide(destination) && isTunnelDevice(device, ipsec);
}

export function isTunnelDevice(device: DeviceName | undefined, { devices }: Pick<Ipsec, "devices">): boolean {
  return device !== undefined && (device === absentDevice || devices.includes(device));
}

class FlowFinder {
  readonly flows: ProtectedFlow[] = [];
  readonly problems: Problem[] = [];
  /** The first flow with a device for each destination. */
  private readonly holders = new Map<Prefix, Pick<ProtectedFlow, "object" | "device">>();
  /** The networks on this side. A remote subnet that holds one does not take it. */
  private readonly inside: Prefix[];
  private readonly wanPrefixes: Prefix[];
  /** Those that this host can send from, a LAN's first. */
  private readonly ownAddresses: Address[];

  constructor(
    { roles, network, clusterNetworks, usersRoutes }: Surroundings,
    devices: DeviceName[],
    private readonly facts: IpsecFacts,
  ) {
    const outside = outsideDevices(roles);
    const isInside = (name: DeviceName | undefined): boolean =>
      name !== undefined && name !== loopback && !outside.includes(name) && !isTunnelDevice(name, { devices });
    const all = [...network.devices.values()];
    this.inside = [
      ...all.flatMap((device) => (isInside(device.name) ? prefixesOf(device).map(networkOf) : [])),
      ...usersRoutes.flatMap(({ table, device, destination }) =>
        table === mainTable && isInside(device) ? destination : [],
      ),
      ...clusterNetworks,
    ];
    this.wanPrefixes = outside.flatMap((name) => prefixesOf(network.devices.get(name)));
    this.ownAddresses = distinct([...roles.lans, ...network.devices.keys()])
      .flatMap((name) => presentPrefixesOf(network.devices.get(name)).map(hostOf))
      .filter((address) => !isSpecial(address));
  }

  addTunnel(tunnel: IpsecTunnel, child: IpsecChild, isRunning: boolean): void {
    const { subject, isRouteBased } = tunnel;
    const local = localSubnetsOf(tunnel, child, this.facts);
    const remote = remoteSubnetsOf(tunnel, child, this.facts);
    const warn = (message: string): void => void this.problems.push(problem("ipsec-overlap", subject, message));
    const device = isRunning ? tunnel.device : undefined;
    for (const subnet of remote.filter((one) => !isWide(one))) {
      if (this.inside.includes(subnet))
        warn(`Its remote subnet ${subnet} is a network of this site, and stays here. Change one.`);
      const covered = this.wanPrefixes.find((prefix) => contains(subnet, prefix));
      if (covered)
        warn(
          `Its remote subnet ${subnet} holds a WAN's network, ${networkOf(covered)}. There, only the next hop is reached outside the tunnel.`,
        );
      const rival = this.holders.get(subnet);
      if (rival && device && rival.device !== device)
        warn(`${rival.object} has the remote subnet ${subnet} too, and gets its traffic. Change one.`);
    }
    const hasSources = child.local.length + tunnel.virtualAddresses.length > 0;
    if (!isRouteBased && !hasSources && remote.some(isWide))
      warn(`The connection ${child.name} leads to the whole Internet, but from no network. Give it a local_subnet.`);
    this.add({ object: subject.object, device }, remote, local, !isRouteBased && hasSources);
  }

  /** Only a policy-based tunnel takes a subnet that stands for the Internet, and only from its local subnets. */
  add(flow: Pick<ProtectedFlow, "object" | "device">, remote: Prefix[], local: Prefix[], takesWide: boolean): void {
    const holes = [...this.inside, ...local.filter((subnet) => !remote.includes(subnet))];
    for (const family of distinct(remote.map(familyOf))) {
      const ofFamily = (prefixes: Prefix[]): Prefix[] => prefixes.filter((prefix) => familyOf(prefix) === family);
      const destinations = ofFamily(remote)
        .filter((subnet) => !isWide(subnet))
        .flatMap((subnet) =>
          without(
            subnet,
            holes.filter((hole) => contains(subnet, hole)),
          ),
        );
      const ownAddress = this.ownAddresses.find((address) => isWithin(ofFamily(local), address));
      if (destinations.length > 0) this.flows.push({ ...flow, destinations, ownAddress });
      for (const subnet of flow.device ? destinations : []) this.holders.set(subnet, this.holders.get(subnet) ?? flow);
      const wide = ofFamily(remote).filter(isWide);
      // What this host sends from a WAN's address must stay outside, or it would lose its API servers.
      const wanAddresses = this.wanPrefixes.map((prefix) => prefixFrom(hostOf(prefix)));
      const sources = ofFamily(local).flatMap((subnet) => (isWide(subnet) ? subnet : without(subnet, wanAddresses)));
      if (takesWide && wide.length > 0 && sources.length > 0) this.flows.push({ ...flow, destinations: wide, sources });
    }
  }
}

/** Completes the tunnels with their flows. Where two flows have the same destination, the first counts. */
export function withFlows(
  resolved: ResolvedTunnels,
  surroundings: Surroundings,
): { value: Ipsec; problems: Problem[] } {
  const { tunnels, wanted, refused, facts, devices } = resolved;
  const routes = surroundings.usersRoutes.filter((route) => isTunnelRoute(route, { devices }));
  const ipsec: Ipsec = { tunnels, facts, devices, flows: [], transportPeers: [], nextHops: [] };
  if (wanted.length + refused.length + routes.length === 0) return { value: ipsec, problems: [] };

  const finder = new FlowFinder(surroundings, devices, facts);
  for (const { origin, device, destination } of routes)
    finder.add({ object: origin.object, device }, [destination], anywhere, false);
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
  for (const { object, isRouteBased, connections } of refused) {
    for (const { local, remote, hasVirtualAddress } of connections) {
      // If it names no source that can be read, it may have meant every one.
      const sources = local.length > 0 || hasVirtualAddress ? local : anywhere;
      finder.add({ object }, remote, sources, !isRouteBased);
    }
  }
  // A refused edit closes what it adds, but takes nothing from the version that runs.
  const carried = (object: string): Prefix[] =>
    finder.flows.flatMap((flow) => (flow.object === object && flow.device && !flow.sources ? flow.destinations : []));
  const flows = finder.flows.flatMap((flow) => {
    if (flow.device ?? flow.sources) return flow;
    const destinations = flow.destinations.filter((subnet) => !isWithin(carried(flow.object), subnet));
    return destinations.length > 0 ? { ...flow, destinations } : [];
  });
  const peers = wanted.flatMap((tunnel) => peersOf(tunnel, facts));
  const nextHops = distinct(surroundings.nextHops).filter(
    (hop) => !peers.includes(hop) && flows.some(({ sources, destinations }) => !sources && isWithin(destinations, hop)),
  );
  return {
    value: { ...ipsec, flows, nextHops },
    problems: distinct(finder.problems, ({ object, message }) => object + message),
  };
}

/** Returns the flow that a packet belongs to, as routing chooses it: by the longest prefix, and then by its source. */
export function flowOf({ flows }: Ipsec, source: Address, destination: Address): ProtectedFlow | undefined {
  const holding = flows.flatMap((flow) =>
    flow.destinations.filter((subnet) => contains(subnet, destination)).map((subnet) => ({ flow, subnet })),
  );
  const fitting = holding.filter(({ flow }) => !flow.sources || isWithin(flow.sources, source));
  return fitting.find(
    ({ subnet }) => !fitting.some((other) => other.subnet !== subnet && contains(subnet, other.subnet)),
  )?.flow;
}
