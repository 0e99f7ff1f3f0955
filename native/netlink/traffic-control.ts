import * as rt from "netlink/dist/rt/structs.js";
import { readU32 } from "netlink/dist/structs.js";
import type { DeviceName } from "../net/device-name.ts";
import { decoder } from "./decoder.ts";
import { deviceIndex } from "./devices.ts";
import { field, textOf } from "./fields.ts";
import { writeFlags, type NetlinkSocket, type Sieve } from "./socket.ts";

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

/** In `struct tcmsg`. */
export const offsets = { index: 4, handle: 8, parent: 12, attributes: 20 } as const;
export const TCA = { kind: 1, options: 2, stats: 7 } as const;

const toEntry = decoder((type: TcEntry["type"], message: Buffer): TcEntry => {
  return {
    type,
    handle: readU32.call(message, offsets.handle),
    parent: readU32.call(message, offsets.parent),
    kind: textOf(field(message, TCA.kind, offsets.attributes)),
    options: field(message, TCA.options, offsets.attributes),
    stats: field(message, TCA.stats, offsets.attributes),
  };
});

/** By device index. */
export function listQdiscs(socket: NetlinkSocket): Map<number, TcEntry[]> {
  const qdiscs = new Map<number, TcEntry[]>();
  const request = { operation: "list qdiscs", type: rt.MessageType.GETQDISC, body: rt.formatTc({}) };
  for (const message of socket.dump(request)) {
    const entry = toEntry("qdisc", message);
    const index = readU32.call(message, offsets.index);
    const entries = qdiscs.get(index) ?? [];
    entries.push(entry);
    qdiscs.set(index, entries);
  }
  return qdiscs;
}

/** All of a device's, or the one with the handle `only`. */
export function listClasses(socket: NetlinkSocket, ifindex: number, only?: number): TcEntry[] {
  const sieve: Sieve = (bytes, start) => readU32.call(bytes, start + offsets.handle) === only;
  const request = { operation: "list classes", type: rt.MessageType.GETTCLASS, body: rt.formatTc({ ifindex }) };
  return socket.dump(only === undefined ? request : { ...request, sieve }).map((message) => toEntry("class", message));
}

export function describeHandle(handle: number): string {
  const minor = handle & 0xffff;
  return `${(handle >>> 16).toString(16)}:${minor === 0 ? "" : minor.toString(16)}`;
}

/** `put` makes the entry, or changes it in place, which keeps the packets that it holds. `change` makes none. */
export function writeTcEntry(
  socket: NetlinkSocket,
  verb: "put" | "change" | "delete",
  device: DeviceName,
  entry: TcEntry,
): void {
  const types = {
    qdisc: { put: rt.MessageType.NEWQDISC, delete: rt.MessageType.DELQDISC },
    class: { put: rt.MessageType.NEWTCLASS, delete: rt.MessageType.DELTCLASS },
  };
  socket.request({
    operation: `${verb} ${entry.kind} ${entry.type} ${describeHandle(entry.handle)} on ${device}`,
    type: types[entry.type][verb === "delete" ? verb : "put"],
    flags: verb === "put" ? writeFlags.create | writeFlags.replace : 0,
    body: [
      rt.formatTc({ ifindex: deviceIndex(socket, device), handle: entry.handle, parent: entry.parent }),
      rt.formatTcAttrs(verb === "delete" ? {} : { kind: entry.kind, options: entry.options }),
    ],
  });
}
