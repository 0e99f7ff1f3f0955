// The tunnels' devices, and the names by which other resources know them.
import { isWithin, parseAddress, type Address } from "../../native/net/address.ts";
import type { Allocator } from "../../native/net/allocator.ts";
import {
  kernelIpsecDevice,
  parseDeviceName,
  routeBasedDeviceName,
  userSpaceIpsecDevice,
  type DeviceName,
} from "../../native/net/device-name.ts";
import { limits } from "../../native/parsing/limits.ts";
import type { IpsecFacts, IpsecTunnel, Tunnels } from "./model.ts";
import { interfaceIdOf } from "./numbers.ts";
import type { UnplacedTunnel } from "./tunnels.ts";

/** No device has this name, so a route by it is unreachable. */
export const absentDevice = routeBasedDeviceName(0);

/** The CNF names a device for the peer's virtual address, or else for its own. Undefined if that is not fixed. */
function upstreamName({ pools, remote }: UnplacedTunnel): DeviceName | undefined {
  const address = parseAddress(
    pools.length > 0 ? pools.map(({ text }) => text.replace(/\/32$/, "")).join() : (remote ?? ""),
  );
  return address && parseDeviceName(`vti_${address}`);
}

/** Gives each route-based tunnel a device of its own, and the others the one that they share. */
export function placeTunnels(
  tunnels: readonly UnplacedTunnel[],
  { esp }: IpsecFacts,
  allocator: Allocator,
): IpsecTunnel[] {
  const ids = tunnels.flatMap(({ id, isRouteBased }) => (isRouteBased ? id : []));
  const numberOf = ids.length > 0 ? allocator.assign("ipsec", limits.ipsecTunnels, ids) : () => 0;
  const taken = new Set<DeviceName>();
  return tunnels.map((tunnel) => {
    const number = tunnel.isRouteBased ? numberOf(tunnel.id) : 0;
    const wanted = number === 0 ? kernelIpsecDevice : upstreamName(tunnel);
    const own = wanted && (number === 0 || !taken.has(wanted)) ? wanted : routeBasedDeviceName(number);
    taken.add(own);
    return { ...tunnel, device: esp === "userspace" ? userSpaceIpsecDevice : own, interfaceId: interfaceIdOf(number) };
  });
}

/** Returns the address in a name that the CNF gives a route-based tunnel's device. */
export function peerInName(name: string): Address | undefined {
  return name.startsWith("vti_") ? parseAddress(name.slice("vti_".length)) : undefined;
}

/** Returns the device that the CNF would call `vti_ADDRESS`, also while the tunnel is down. */
export function deviceToPeer({ tunnels, facts }: Tunnels, address: Address): DeviceName | undefined {
  const routeBased = tunnels.filter(({ isRouteBased }) => isRouteBased);
  const isPeer = ({ remote, pools }: IpsecTunnel): boolean =>
    remote === address || pools.some(({ subnets }) => isWithin(subnets, address));
  const isLivePeer = ({ id }: IpsecTunnel): boolean => facts.tunnels.get(id)?.peerAddresses.includes(address) ?? false;
  return (routeBased.find(isPeer) ?? routeBased.find(isLivePeer))?.device;
}

/** Returns the device of the tunnel that has this virtual address, or asks for it. */
export function deviceWithVirtual({ tunnels, facts }: Tunnels, address: Address): DeviceName | undefined {
  const holds = ({ id, virtualAddresses }: IpsecTunnel): boolean =>
    [...virtualAddresses, ...(facts.tunnels.get(id)?.virtualAddresses ?? [])].includes(address);
  return tunnels.find(holds)?.device;
}

/** Whether a tunnel still waits for a virtual address, which may turn out to be any. */
export function awaitsVirtual({ tunnels, facts }: Tunnels): boolean {
  return tunnels.some(
    ({ id, virtualAddresses }) => virtualAddresses.length > 0 && !facts.tunnels.get(id)?.virtualAddresses.length,
  );
}

/** Whether a name that no device has now may be that of a tunnel that is down, refused or missing. */
export function mayNameTunnel(name: string, { asksVirtual }: Tunnels): boolean {
  if (name.startsWith("#")) return asksVirtual && parseAddress(name.slice(1)) !== undefined;
  return name.startsWith("vti_") || name === kernelIpsecDevice || name === userSpaceIpsecDevice;
}
