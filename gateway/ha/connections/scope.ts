// Tells which connections are slicegate's, and which of those can move to the other gateway. An entry of the conntrack
// table names no device, so its addresses, zones and marks decide.
import type { Roles } from "../../../cnf/roles.ts";
import { addressAt, familyOf, lengthOf, type Address } from "../../../native/net/address.ts";
import type { Claim } from "../../../native/net/claim.ts";
import { isTunnelDeviceName, type DeviceName } from "../../../native/net/device-name.ts";
import type { Network } from "../../../native/net/network.ts";
import type { ConntrackEntry } from "../../../native/netlink/conntrack-entry.ts";
import { packAddress, unpackAddress, type Packed } from "../../../native/netlink/packed.ts";
import { limits } from "../../../native/parsing/limits.ts";

export interface Followed {
  claim: Claim;
  network: Network;
  roles: Roles;
}

/** Returns the device by which this host sends to an address, with this packet mark. */
export type RouteFinder = (address: Address, mark: number, network: Network) => DeviceName | undefined;

/**
 * `shared`: it can go on through either gateway. `tied`: it is translated from or to an address that only this gateway
 * has. `foreign`: it is this host's own, or another program's.
 */
export type Kind = "shared" | "tied" | "foreign";

/** `inside` is a LAN or an attachment, and `other` a device that has no role and no default route. */
type Side = "inside" | "other" | "outside";

interface Subnet {
  address: Packed;
  length: number;
  side: Side;
}

const maxCachedAddresses = 65_536;

function isIn({ address, length }: Subnet, candidate: Packed): boolean {
  if (address.length !== candidate.length) return false;
  for (let index = 0; 8 * index < length; index++) {
    const spareBits = Math.max(0, 8 * (index + 1) - length);
    if ((address.charCodeAt(index) ^ candidate.charCodeAt(index)) >> spareBits !== 0) return false;
  }
  return true;
}

/** Whether it is unspecified, loopback, multicast, broadcast or IPv6 link-local. No router forwards those. */
function isUnroutable(address: Packed): boolean {
  const first = address.charCodeAt(0);
  if (address.length === 4) return first === 0 || first === 127 || first >= 224;
  return first === 0xff || (first === 0xfe && address.charCodeAt(1) >= 0x80) || address.startsWith("\0\0\0\0");
}

/** Holds for one snapshot of the network. */
export class Scope {
  private readonly own = new Set<Packed>();
  private readonly shared = new Set<Packed>();
  private readonly broadcasts = new Set<Packed>();
  /** The longest first. */
  private readonly subnets: Subnet[] = [];
  private readonly routed = new Map<Packed, DeviceName | undefined>();

  constructor(
    readonly followed: Followed,
    private readonly findRoute: RouteFinder,
  ) {
    for (const { name, addresses } of followed.network.devices.values())
      for (const one of addresses) {
        const [address, length] = [packAddress(one.prefix), lengthOf(one.prefix)];
        (one.shared ? this.shared : this.own).add(address);
        if (familyOf(one.prefix) === 4 && length < 31)
          this.broadcasts.add(packAddress(addressAt(one.prefix, 2 ** (32 - length) - 1)));
        if (!isTunnelDeviceName(name)) this.subnets.push({ address, length, side: this.sideOf(name) });
      }
    this.subnets.sort((one, other) => other.length - one.length);
  }

  kindOf(entry: ConntrackEntry): Kind {
    if (!this.isOurs(entry)) return "foreign";
    return this.isOwn(entry.original.destination) || this.isOwn(entry.reply.destination) ? "tied" : "shared";
  }

  /** Whether a partner's connection has an address of this gateway alone, so that a copy could displace its own. */
  touchesOwn({ original, reply }: ConntrackEntry): boolean {
    return [original, reply].some(({ source, destination }) => this.isOwn(source) || this.isOwn(destination));
  }

  isOwn(address: Packed): boolean {
    return this.own.has(address);
  }

  deviceTowards(address: Packed, mark: number = 0): DeviceName | undefined {
    const key = `${mark} ${address}`;
    if (this.routed.size >= maxCachedAddresses) this.routed.clear();
    if (!this.routed.has(key))
      this.routed.set(key, this.findRoute(unpackAddress(address), mark, this.followed.network));
    return this.routed.get(key);
  }

  private isOurs({ original, reply, mark }: ConntrackEntry): boolean {
    const ends = [original.source, reply.source];
    if (ends.some((end) => this.isHost(end))) return false;
    const zone = original.zone || reply.zone;
    if (zone > 2 * limits.slices) return false;
    if ((mark & this.followed.claim.sliceMarkMask) !== 0) return true;
    const [client, server] = ends.map((end) => this.subnets.find((subnet) => isIn(subnet, end)));
    if (client?.side === "other" || server?.side === "other") return false;
    // A slice that has firewall rules is tracked in one of these zones, with no mark.
    if (zone > limits.slices) return true;
    const hasDestinationNat = original.destination !== reply.source;
    // A bridge's own traffic is tracked if br_netfilter is loaded.
    if (client && client === server && !hasDestinationNat) return false;
    if (client?.side === "inside" || server?.side === "inside") return true;
    const sides = ends.map((end) => this.sideOf(this.deviceTowards(end)));
    if (sides.includes("other")) return false;
    return sides.includes("inside") || (hasDestinationNat && this.shared.has(original.destination));
  }

  private isHost(address: Packed): boolean {
    return this.own.has(address) || this.shared.has(address) || this.broadcasts.has(address) || isUnroutable(address);
  }

  private sideOf(device: DeviceName | undefined): Side {
    const { roles, network } = this.followed;
    if (device === undefined || isTunnelDeviceName(device) || roles.wans.includes(device)) return "outside";
    if (roles.lans.includes(device) || roles.attachments.includes(device)) return "inside";
    return network.defaultRoutes.some((route) => route.device === device) ? "outside" : "other";
  }
}
