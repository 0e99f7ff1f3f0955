import { putU32, readU32, readU64 } from "netlink/dist/structs.js";
import { prepareDump, type NetlinkSocket } from "./socket.ts";

const RTM_GETSTATS = 94;
const IFLA_STATS_LINK_64 = 1;
/** `struct if_stats_msg`: the family, the device's index, and which counters are wanted. */
const header = Buffer.concat([Buffer.alloc(8), putU32(1 << (IFLA_STATS_LINK_64 - 1))]);
const request = prepareDump({ operation: "read packet counters", type: RTM_GETSTATS, body: header });

export interface PacketCounts {
  received: number;
  sent: number;
}

export interface DeviceCounters {
  receivedBytes: number;
  sentBytes: number;
}

/** The one attribute that was asked for follows the header. */
const countersOffset = header.length + 4;
const counterBytes = 8;

/** `pick` is given two neighbouring fields of `struct rtnl_link_stats64`, from the one at `place`. */
function readCounters<Counts>(
  socket: NetlinkSocket,
  place: number,
  pick: (received: number, sent: number) => Counts,
  only?: number,
): Map<number, Counts> {
  const counts = new Map<number, Counts>();
  const look = (bytes: Buffer, start: number, end: number): void => {
    const at = start + countersOffset + place * counterBytes;
    if (at + 2 * counterBytes > end) return;
    const received = readU64.call(bytes, at);
    const sent = readU64.call(bytes, at + counterBytes);
    counts.set(readU32.call(bytes, start + 4), pick(Number(received), Number(sent)));
  };
  if (only === undefined) socket.scan(request, look);
  else {
    const body = Buffer.concat([header.subarray(0, 4), putU32(only), header.subarray(8)]);
    for (const reply of socket.request({ operation: request.operation, type: RTM_GETSTATS, body }))
      look(reply, 0, reply.length);
  }
  return counts;
}

/** By device index. It costs a small part of what a list of the devices does, and can be read many times a second. */
export function readPacketCounts(socket: NetlinkSocket): Map<number, PacketCounts> {
  return readCounters(socket, 0, (received, sent) => ({ received, sent }));
}

/** By device index: of all devices, or of the one with the index `only`. */
export function readDeviceCounters(socket: NetlinkSocket, only?: number): Map<number, DeviceCounters> {
  return readCounters(socket, 2, (receivedBytes, sentBytes) => ({ receivedBytes, sentBytes }), only);
}
