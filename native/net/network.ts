import { contains, familyOf, hostOf, isLinkLocal, type Address, type Family, type Prefix } from "./address.ts";
import { isTunnelDeviceName, type DeviceName } from "./device-name.ts";

/** The packet size that every IPv4 host must accept (RFC 791). */
export const leastMtu = 576;

/** The per-device IPv4 settings that we need. Netlink can write them even where /proc/sys is read-only. */
export const deviceOptions = [
  "rp_filter",
  "src_valid_mark",
  "arp_ignore",
  "arp_announce",
  "arp_filter",
  "promote_secondaries",
] as const;
export type DeviceOption = (typeof deviceOptions)[number];

export interface DeviceAddress {
  prefix: Prefix;
  /** The far end of a point-to-point address. */
  peer?: Address;
  /** It has a lifetime, as one from a router advertisement or a lease has. */
  isDynamic?: boolean;
  /** It belongs to whichever of a site's two gateways is active. It is `absent` while the kernel does not have it. */
  shared?: "held" | "absent";
}

export interface Device {
  name: DeviceName;
  index: number;
  /** In hexadecimal; empty on a point-to-point link. */
  mac: string;
  mtu: number;
  isTun: boolean;
  /** It is a device of the kernel's WireGuard. */
  isWireGuard?: boolean;
  isBridge: boolean;
  isIfb?: boolean;
  /** Of an XFRM interface. */
  interfaceId?: number;
  /** It has no ARP, as with PPP or a raw-IP modem, so a route through it needs no next hop. */
  isPointToPoint: boolean;
  up: boolean;
  carrier: boolean;
  addresses: DeviceAddress[];
  options: Partial<Record<DeviceOption, number>>;
  /** The families in which the kernel forwards what arrives on it. */
  forwards: Family[];
  /** Its sysctl `accept_ra`. Undefined if it has no IPv6. */
  acceptRa?: number;
}

export interface DefaultRoute {
  family: Family;
  device: DeviceName;
  /** It may be of the other family. */
  via?: Address;
  metric: number;
  /** The sources that it is for, if not all. */
  from?: Prefix;
  /** The address that this host sends from. */
  source?: Address;
  mtu?: number;
  /** A neighbour gave it, by a router advertisement or a DHCP lease. */
  isFromNeighbour?: boolean;
}

export interface StaticRoute {
  destination: Prefix;
  via?: Address;
}

/** A snapshot of the host's devices and default routes, which planning takes as given. */
export interface Network {
  devices: ReadonlyMap<DeviceName, Device>;
  /** Our IFB devices. They only hold queues, and are not among `devices`, so no planner takes one for a network. */
  ifbs?: ReadonlyMap<DeviceName, Device>;
  /** Those of the main table, best first. */
  defaultRoutes: readonly DefaultRoute[];
}

/**
 * Returns a device's addresses, of one family if that is given. IPv6 link-local addresses are left out. Shared ones come
 * first, also on a standby, so that both gateways make the same plan.
 */
export function prefixesOf(device: Pick<Device, "addresses"> | undefined, family?: Family): Prefix[] {
  return (device?.addresses ?? [])
    .map(({ prefix }) => prefix)
    .filter((prefix) => familyOf(prefix) === (family ?? familyOf(prefix)))
    .filter((prefix) => familyOf(prefix) === 4 || !isLinkLocal(prefix));
}

/** Those of `prefixesOf` that the kernel has now, and that this host can therefore send from. Its own come first. */
export function presentPrefixesOf(device: Device | undefined, family?: Family): Prefix[] {
  const held = (device?.addresses ?? []).filter(({ shared }) => shared === "held");
  return [...ownPrefixesOf(device, family), ...prefixesOf({ addresses: held }, family)];
}

/** Those of `prefixesOf` that are not shared. */
export function ownPrefixesOf(device: Device | undefined, family?: Family): Prefix[] {
  return prefixesOf({ addresses: (device?.addresses ?? []).filter(({ shared }) => !shared) }, family);
}

/** The device that has this address now. */
export function deviceWith({ devices }: Network, address: Address): Device | undefined {
  return [...devices.values()].find((device) => presentPrefixesOf(device).some((prefix) => hostOf(prefix) === address));
}

/** Whether the kernel takes a route by this next hop without `onlink`. A shared address does not count, as it may go. */
export function isNeighbour(device: Device | undefined, hop: Address): boolean {
  return (familyOf(hop) === 6 && isLinkLocal(hop)) || ownPrefixesOf(device).some((prefix) => contains(prefix, hop));
}

/** Whether it is the device of one of our tunnels, now or in an earlier plan. */
export function isTunnelDevice({ name, isTun, isWireGuard = false }: Device): boolean {
  return (isTun || isWireGuard) && isTunnelDeviceName(name);
}
