import { putU32, readU32, readU64 } from "netlink/dist/structs.js";
import { field } from "./fields.ts";
import type { NetlinkSocket } from "./socket.ts";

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
  pick: (read: (place: number) => number) => Counts,
): Map<number, Counts> {
  const counts = new Map<number, Counts>();
  for (const reply of socket.dump({ operation: "read packet counters", type: RTM_GETSTATS, body: header })) {
    const counters = field(reply, IFLA_STATS_LINK_64, header.length);
    if (!counters) continue;
    const read = (place: number): number => Number(readU64.call(counters, 8 * place));
    counts.set(readU32.call(reply, 4), pick(read));
  }
  return counts;
}

/** By device index. It costs a small part of what a list of the devices does, and can be read many times a second. */
export function readPacketCounts(socket: NetlinkSocket): Map<number, PacketCounts> {
  return readCounters(socket, (read) => ({ received: read(0), sent: read(1) }));
}

export function readDeviceCounters(socket: NetlinkSocket): Map<number, DeviceCounters> {
  return readCounters(socket, (read) => ({ receivedBytes: read(2), sentBytes: read(3) }));
}
