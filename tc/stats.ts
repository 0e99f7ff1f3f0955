import { readU32, readU64 } from "netlink/dist/structs.js";
import { decoder } from "../native/netlink/decoder.ts";
import { field } from "../native/netlink/fields.ts";
import type { NetlinkSocket } from "../native/netlink/socket.ts";
import { listClasses, type TcEntry } from "../native/netlink/traffic-control.ts";
import { decodeQueueing } from "./codec.ts";
import { isOurHandle } from "./tree.ts";

export const TCA_STATS = { basic: 1, queue: 3 } as const;

export interface ClassStats {
  rateKbps: number;
  ceilingKbps: number;
  sentBytes: number;
  drops: number;
  backlogBytes: number;
}

const countsIn = decoder((basic: Buffer, queue: Buffer): Omit<ClassStats, "rateKbps" | "ceilingKbps"> => ({
  sentBytes: Number(readU64.call(basic, 0)),
  backlogBytes: readU32.call(queue, 4),
  drops: readU32.call(queue, 8),
}));

/** Our classes on one device, by their ids: all, or only the one that is named. */
export function readClassStats(socket: NetlinkSocket, deviceIndex: number, only?: number): Map<number, ClassStats> {
  const classes = new Map<number, ClassStats>();
  for (const entry of listClasses(socket, deviceIndex, only)) {
    if (!isOurHandle(entry.handle)) continue;
    const queueing = decodeQueueing(entry);
    const basic = field(entry.stats, TCA_STATS.basic);
    const queue = field(entry.stats, TCA_STATS.queue);
    if (queueing.kind !== "htb-class" || !basic || !queue) continue;
    classes.set(entry.handle, {
      rateKbps: Math.round(queueing.rateBytes / 125),
      ceilingKbps: Math.round(queueing.ceilBytes / 125),
      ...countsIn(basic, queue),
    });
  }
  return classes;
}

const dropsIn = decoder((queue: Buffer): number => readU32.call(queue, 8));

/**
 * Adds what a class does not count: the packets that its queue took in and dropped later, as CoDel does. The qdisc
 * under the class counts both kinds. `qdiscs` are the device's.
 */
export function withQueueDrops(stats: ClassStats, classId: number, qdiscs: readonly TcEntry[]): ClassStats {
  const queue = field(qdiscs.find(({ parent }) => parent === classId)?.stats, TCA_STATS.queue);
  return queue ? { ...stats, drops: Math.max(stats.drops, dropsIn(queue)) } : stats;
}
