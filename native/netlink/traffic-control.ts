import * as rt from "netlink/dist/rt/structs.js";
import type { DeviceName } from "../values/device-name.ts";
import { deviceIndex } from "./devices.ts";
import { writeFlags, type NetlinkSocket } from "./socket.ts";

/** A qdisc or a class, with its options in the kernel's own encoding. */
export interface TcEntry {
  type: "qdisc" | "class";
  handle: number;
  parent: number;
  kind: string;
  options?: Buffer;
  /** Only in what is read. */
  stats?: Buffer;
}

function toEntry(type: TcEntry["type"], { data, attrs }: rt.TcMessage): TcEntry {
  const { kind = "", options, stats2: stats } = attrs;
  return { type, handle: data.handle ?? 0, parent: data.parent ?? 0, kind, options, stats };
}

/** By device index. */
export function listQdiscs(socket: NetlinkSocket): Map<number, TcEntry[]> {
  const qdiscs = new Map<number, TcEntry[]>();
  const request = { operation: "list qdiscs", type: rt.MessageType.GETQDISC, body: rt.formatTc({}) };
  for (const message of socket.dump(request).map(rt.parseTcMessage)) {
    const index = message.data.ifindex ?? 0;
    qdiscs.set(index, [...(qdiscs.get(index) ?? []), toEntry("qdisc", message)]);
  }
  return qdiscs;
}

export function listClasses(socket: NetlinkSocket, ifindex: number): TcEntry[] {
  return socket
    .dump({ operation: "list classes", type: rt.MessageType.GETTCLASS, body: rt.formatTc({ ifindex }) })
    .map((message) => toEntry("class", rt.parseTcMessage(message)));
}

export function describeHandle(handle: number): string {
  const minor = handle & 0xffff;
  return `${(handle >>> 16).toString(16)}:${minor === 0 ? "" : minor.toString(16)}`;
}

/** `put` makes the entry, or changes it in place, which keeps the packets that it holds. */
export function writeTcEntry(socket: NetlinkSocket, verb: "put" | "delete", device: DeviceName, entry: TcEntry): void {
  const types = {
    qdisc: { put: rt.MessageType.NEWQDISC, delete: rt.MessageType.DELQDISC },
    class: { put: rt.MessageType.NEWTCLASS, delete: rt.MessageType.DELTCLASS },
  };
  socket.request({
    operation: `${verb} ${entry.kind} ${entry.type} ${describeHandle(entry.handle)} on ${device}`,
    type: types[entry.type][verb],
    flags: verb === "put" ? writeFlags.create | writeFlags.replace : 0,
    body: [
      rt.formatTc({ ifindex: deviceIndex(socket, device), handle: entry.handle, parent: entry.parent }),
      rt.formatTcAttrs(verb === "put" ? { kind: entry.kind, options: entry.options } : {}),
    ],
  });
}
