import { getU32, getU64 } from "netlink/dist/structs.js";
import { attributesOf, type NetlinkSocket } from "../native/netlink/socket.ts";
import { listClasses } from "../native/netlink/traffic-control.ts";
import { decodeQueueing } from "./codec.ts";
import { isOurHandle } from "./tree.ts";

const TCA_STATS = { basic: 1, queue: 3 } as const;

export interface ClassStats {
  rateKbps: number;
  ceilingKbps: number;
  sentBytes: number;
  drops: number;
  backlogBytes: number;
}

/** Our classes on one device, by their ids. */
export function readClassStats(socket: NetlinkSocket, deviceIndex: number): Map<number, ClassStats> {
  const classes = new Map<number, ClassStats>();
  for (const entry of listClasses(socket, deviceIndex)) {
    const queueing = decodeQueueing(entry);
    const parts = attributesOf(entry.stats);
    const [basic, queue] = [parts.get(TCA_STATS.basic), parts.get(TCA_STATS.queue)];
    if (!isOurHandle(entry.handle) || queueing.kind !== "htb-class" || !basic || !queue) continue;
    classes.set(entry.handle, {
      rateKbps: Math.round(queueing.rateBytes / 125),
      ceilingKbps: Math.round(queueing.ceilBytes / 125),
      sentBytes: Number(getU64(basic.subarray(0, 8))),
      backlogBytes: getU32(queue.subarray(4, 8)),
      drops: getU32(queue.subarray(8, 12)),
    });
  }
  return classes;
}
