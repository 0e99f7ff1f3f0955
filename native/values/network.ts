import { familyOf, isLinkLocal, type Address, type Family, type Prefix } from "./address.ts";
import type { DeviceName } from "./device-name.ts";

/** The per-device IPv4 settings that we need; netlink can write them where /proc/sys is read-only. */
export type DeviceOption = "rp_filter" | "src_valid_mark";

export interface DeviceAddress {
  prefix: Prefix;
  /** The far end of a point-to-point address. */
  peer?: Address;
  /** It has a lifetime, as one from a router advertisement or a lease has. */
  isDynamic?: boolean;
}

export interface Device {
  name: DeviceName;
  index: number;
  /** In hexadecimal; empty if it has none. */
  mac: string;
  mtu: number;
  queueLength: number;
  isTun: boolean;
  up: boolean;
  carrier: boolean;
  addresses: DeviceAddress[];
  options: Partial<Record<DeviceOption, number>>;
}

export interface DefaultRoute {
  family: Family;
  device: DeviceName;
  via?: Address;
  /** A neighbour gave it, by a router advertisement or a DHCP lease. */
  isFromNeighbour?: boolean;
}

/** What the kernel holds that is not ours to set. */
export interface Network {
  devices: ReadonlyMap<DeviceName, Device>;
  /** Those of the main table, best first. */
  defaultRoutes: readonly DefaultRoute[];
}

/** A device's addresses, but for IPv6's automatic link-local one. */
export function prefixesOf(device: Device | undefined, family?: Family): Prefix[] {
  return (device?.addresses ?? [])
    .map(({ prefix }) => prefix)
    .filter((prefix) => familyOf(prefix) === (family ?? familyOf(prefix)))
    .filter((prefix) => familyOf(prefix) === 4 || !isLinkLocal(prefix));
}
