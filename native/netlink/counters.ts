import { getU32, getU64, putU32 } from "netlink/dist/structs.js";
import { attributesOf, type NetlinkSocket } from "./socket.ts";

const RTM_GETSTATS = 94;
const IFLA_STATS_LINK_64 = 1;
/** `struct if_stats_msg`: the family, the device's index, and which counters are wanted. */
const header = Buffer.concat([Buffer.alloc(8), putU32(1 << (IFLA_STATS_LINK_64 - 1))]);

export interface PacketCounts {
  received: number;
  sent: number;
}

export interface DeviceCounters {
  receivedBytes: number;
  sentBytes: number;
}

/** `pick` is given a reader of `struct rtnl_link_stats64`, by the field's place. */
function readCounters<Counts>(
  socket: NetlinkSocket,
  pick: (field: (place: number) => number) => Counts,
): Map<number, Counts> {
  const counts = new Map<number, Counts>();
  for (const reply of socket.dump({ operation: "read packet counters", type: RTM_GETSTATS, body: header })) {
    const counters = attributesOf(reply.subarray(header.length)).get(IFLA_STATS_LINK_64);
    if (!counters) continue;
    const field = (place: number): number => Number(getU64(counters.subarray(8 * place, 8 * place + 8)));
    counts.set(getU32(reply.subarray(4, 8)), pick(field));
  }
  return counts;
}

/** By device index. It costs a small part of what a list of the devices does, and can be read many times a second. */
export function readPacketCounts(socket: NetlinkSocket): Map<number, PacketCounts> {
  return readCounters(socket, (field) => ({ received: field(0), sent: field(1) }));
}

export function readDeviceCounters(socket: NetlinkSocket): Map<number, DeviceCounters> {
  return readCounters(socket, (field) => ({ receivedBytes: field(2), sentBytes: field(3) }));
}
