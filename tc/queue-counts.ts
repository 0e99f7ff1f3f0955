import * as rt from "netlink/dist/rt/structs.js";
import { readU32, readU64 } from "netlink/dist/structs.js";
import { field } from "../native/netlink/fields.ts";
import { prepareDump, type NetlinkSocket } from "../native/netlink/socket.ts";
import { offsets, TCA } from "../native/netlink/traffic-control.ts";
import { TCA_STATS } from "./stats.ts";
import { isOurHandle } from "./tree.ts";

export interface QueueCounts {
  sentBytes: number;
  sentPackets: number;
  drops: number;
  backlogBytes: number;
}

/** By device index, and then by class id. */
export type DeviceQueues = Map<number, Map<number, QueueCounts>>;

const request = prepareDump({ operation: "read the queues", type: rt.MessageType.GETQDISC, body: rt.formatTc({}) });

/**
 * Reads the queue under each of our classes, on all devices, with one request. Unlike the class, the queue also counts
 * what CoDel drops. It is cheap enough to call every few seconds.
 */
export function readQueueCounts(socket: NetlinkSocket): DeviceQueues {
  const devices: DeviceQueues = new Map();
  socket.scan(request, (bytes, start, end) => {
    if (start + offsets.attributes > end) return;
    const classId = readU32.call(bytes, start + offsets.parent);
    if (!isOurHandle(classId)) return;
    const stats = field(bytes.subarray(start, end), TCA.stats, offsets.attributes);
    const [basic, queue] = [field(stats, TCA_STATS.basic), field(stats, TCA_STATS.queue)];
    if (!basic || !queue || basic.length < 12 || queue.length < 12) return;
    const index = readU32.call(bytes, start + offsets.index);
    const classes = devices.get(index) ?? new Map<number, QueueCounts>();
    devices.set(index, classes);
    classes.set(classId, {
      sentBytes: Number(readU64.call(basic, 0)),
      sentPackets: readU32.call(basic, 8),
      backlogBytes: readU32.call(queue, 4),
      drops: readU32.call(queue, 8),
    });
  });
  return devices;
}
