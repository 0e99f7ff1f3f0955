// Finds the WAN that each of the site's global IPv6 prefixes is routed by, and an address for a WAN that has none.
import { distinct } from "../../native/collections/diff.ts";
import {
  contains,
  familyOf,
  hostOf,
  isGlobalIpv6,
  isSpecial,
  lengthOf,
  networkOf,
  overlaps,
  prefixFrom,
  type Address,
  type Prefix,
} from "../../native/net/address.ts";
import { loopback, type DeviceName } from "../../native/net/device-name.ts";
import { prefixesOf, type DefaultRoute, type Network } from "../../native/net/network.ts";
import type { Wan } from "../model.ts";
import type { DeviceInventory } from "./inventory.ts";
import { hasEgress } from "./wans.ts";

/** By each of the site's networks, the WAN that routes it. */
export type Delegations = ReadonlyMap<Prefix, DeviceName>;

/** The sizes in which providers delegate, widest first. */
const delegatedLengths = [48, 56, 60];
/** A WAN whose own address shares this much with a network is of the same provider. Narrowest first. */
const providerLengths = [56, 48, 32];

function widened(prefix: Prefix, length: number): Prefix {
  return networkOf(prefixFrom(hostOf(prefix), Math.min(length, lengthOf(prefix))));
}

function sole<Item>(items: readonly Item[]): Item | undefined {
  return items.length === 1 ? items[0] : undefined;
}

class Providers {
  private readonly devices: DeviceName[];
  private readonly routes: DefaultRoute[];

  constructor(
    private readonly wans: readonly Wan[],
    private readonly inventory: DeviceInventory,
    /** The site's own global ones. */
    private readonly networks: readonly Prefix[],
  ) {
    this.devices = wans.filter((wan) => wan.family === 6 && hasEgress(wan)).map(({ device }) => device);
    this.routes = inventory.network.defaultRoutes.filter(({ family }) => family === 6);
  }

  /** The WAN that routes this network, by the best evidence that there is. Undefined leaves it masqueraded on all. */
  of(network: Prefix, former: DeviceName | undefined): DeviceName | undefined {
    if (this.devices.some((device) => this.stated(device)?.some((prefix) => contains(prefix, network))))
      return undefined;
    const open = this.devices.filter((device) => !this.stated(device));
    const bySource = this.routes.find(({ device, from }) => open.includes(device) && from && contains(from, network));
    if (bySource) return bySource.device;
    // A WAN that fails may lose its route or its rank, and must not lose its prefix to the one that takes over.
    const kept = this.wans.some(({ device }) => device === former && !this.stated(device)) ? former : undefined;
    if (kept && !this.routes.some(({ device }) => device === kept)) return kept;
    // Without NAT, the network's packets have been taking the best default route.
    const general = this.routes.filter(({ from }) => !from);
    const best = sole(
      distinct(general.filter(({ metric }) => metric === general[0]?.metric).map(({ device }) => device)),
    );
    const usual = kept ?? best;
    const unnumbered = open.filter((device) => this.own(device).length === 0);
    // A WAN with no address is of no use without a prefix, so a loose likeness to another must not take its last.
    const isNeeded =
      usual && unnumbered.includes(usual) && this.networks.every((one) => this.alike(one, open, providerLengths));
    const alike = this.alike(network, open, isNeeded ? providerLengths.slice(0, -1) : providerLengths);
    if (alike || !usual) return alike ?? sole(unnumbered);
    return kept ?? open.find((device) => device === best);
  }

  /** Routers behind a LAN may have other parts of a delegation, so each network stands for as much as is free. */
  prefixesOf(device: DeviceName, delegations: Delegations): Prefix[] {
    const others = this.devices
      .filter((other) => other !== device)
      .flatMap((other) => [...this.own(other), ...(this.stated(other) ?? []), ...networksOf(other, delegations)]);
    const delegated = networksOf(device, delegations).map(
      (network) =>
        this.routes.find((route) => route.device === device && route.from && contains(route.from, network))?.from ??
        delegatedLengths
          .map((length) => widened(network, length))
          .find((wide) => !others.some((other) => overlaps(wide, other))) ??
        network,
    );
    return distinct(this.stated(device)?.map(networkOf) ?? delegated);
  }

  /** The one WAN whose own address shares the most with the network. */
  private alike(network: Prefix, devices: readonly DeviceName[], lengths: readonly number[]): DeviceName | undefined {
    const within = (wide: Prefix): DeviceName[] =>
      devices.filter((one) => this.own(one).some((own) => overlaps(wide, own)));
    return sole(lengths.map((length) => within(widened(network, length))).find(({ length }) => length > 0) ?? []);
  }

  private stated(device: DeviceName): Prefix[] | undefined {
    return this.inventory.listedWans?.find((wan) => wan.device === device)?.routedPrefixes;
  }

  private own(device: DeviceName): Prefix[] {
    return prefixesOf(this.inventory.network.devices.get(device), 6).filter(isGlobalIpv6);
  }
}

function networksOf(device: DeviceName, delegations: Delegations): Prefix[] {
  return [...delegations].flatMap(([network, by]) => (by === device ? network : []));
}

/** An IPv4 WAN with an IPv6 next hop often has its address on the loopback device. */
function borrowedIpv4({ device, nextHop }: Wan, network: Network): Address | undefined {
  const stated = network.defaultRoutes.find((route) => route.device === device && route.family === 4)?.source;
  const onLoopback = prefixesOf(network.devices.get(loopback), 4).map(hostOf);
  return stated ?? (nextHop && familyOf(nextHop) === 6 ? onLoopback.find((one) => !isSpecial(one)) : undefined);
}

export function withDelegations(
  wans: readonly Wan[],
  inventory: DeviceInventory,
  former: Delegations,
): { wans: Wan[]; delegations: Delegations } {
  const { network } = inventory;
  const uplinks = [...wans, ...network.defaultRoutes.filter(({ family }) => family === 6)].map(({ device }) => device);
  const inside = [...network.devices.values()]
    .filter(({ name }) => inventory.listedInside.includes(name) || !uplinks.includes(name))
    .flatMap((device) => prefixesOf(device, 6));
  const networks = distinct(inside.filter(isGlobalIpv6).map(networkOf));
  const providers = new Providers(wans, inventory, networks);
  const delegations = new Map(
    networks.flatMap((prefix) => {
      const device = providers.of(prefix, former.get(prefix));
      return device ? [[prefix, device] as const] : [];
    }),
  );
  const completed = wans.map((wan): Wan => {
    const routedPrefixes = wan.family === 6 ? providers.prefixesOf(wan.device, delegations) : [];
    if (prefixesOf(network.devices.get(wan.device), wan.family).length > 0) return { ...wan, routedPrefixes };
    const borrowedIpv6 = inside.map(hostOf).find((address) => routedPrefixes.some((one) => contains(one, address)));
    return { ...wan, routedPrefixes, borrowedAddress: wan.family === 6 ? borrowedIpv6 : borrowedIpv4(wan, network) };
  });
  // An IPv6 next hop that only serves IPv4 makes no IPv6 WAN.
  const servesIpv4 = ({ device, family, nextHop, borrowedAddress }: Wan): boolean =>
    family === 6 &&
    !borrowedAddress &&
    prefixesOf(network.devices.get(device), 6).length === 0 &&
    wans.some((other) => other.device === device && other.family === 4 && nextHop && other.nextHop === nextHop);
  return { wans: completed.filter((wan) => !servesIpv4(wan)), delegations };
}
