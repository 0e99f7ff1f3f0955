import type { Network } from "../../native/net/network.ts";
import { readDeviceCounters } from "../../native/netlink/counters.ts";
import type { NetlinkSocket } from "../../native/netlink/socket.ts";
import type { DeviceStatus, Status } from "./types.ts";

/** Reads the carrier and byte counters of the site's interfaces and tunnels. */
export function deviceStatuses(
  { interfaces, implicitUplink, gateways }: Status,
  network: Network,
  socket: NetlinkSocket,
): DeviceStatus[] {
  const tunnels = gateways.flatMap(({ paths }) => paths.map(({ device }) => device));
  const ours = new Set([...interfaces.map(({ name }) => name), implicitUplink, ...tunnels]);
  const counters = readDeviceCounters(socket);
  return [...network.devices.values()].flatMap(({ name, index, carrier }) => {
    const counted = counters.get(index);
    return counted && ours.has(name) ? { name, carrier, ...counted } : [];
  });
}
