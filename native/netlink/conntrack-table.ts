// Lists, follows and writes whole entries of the conntrack table.
import { readFileSync } from "node:fs";
import { putU16, putU32 } from "netlink/dist/structs.js";
import { unlessRefused } from "../errors/failure.ts";
import { IPCTNL_MSG_CT, lookupOf, parseEntry, type ConntrackEntry, type Tuple } from "./conntrack-entry.ts";
import { NetlinkSocket, protocols, requestsPerAttempt, type PackedRequest } from "./socket.ts";

const NFNLGRP_CONNTRACK = { new: 1, update: 2, destroy: 3 } as const;
/** The kernel doubles it, and charges about 1 KB for an event. It takes the memory only while events wait. */
const eventBufferBytes = 8 * 1024 * 1024;
const BPF = { loadWord: 0x20, jumpIfEqual: 0x15, finish: 0x06 } as const;
const senderOffset = 12;

/** Reads the sysctl `net.netfilter.nf_conntrack_<name>`. Undefined if it cannot be read. */
export function conntrackSetting(name: "events" | "max" | "tcp_timeout_established"): number | undefined {
  try {
    return Number(readFileSync(`/proc/sys/net/netfilter/nf_conntrack_${name}`, "utf8"));
  } catch {
    return undefined;
  }
}

export interface EventListener {
  onEntry(entry: ConntrackEntry, hasEnded: boolean): void;
  onLoss(): void;
}

export interface Subscription {
  /** Reads some of the waiting events at once, and tells whether more may wait. */
  readSome(): boolean;
  close(): void;
}

/** A classic BPF program that refuses the events which these netlink ports have caused. Port 0 is the kernel's. */
function refusingSenders(ports: readonly number[]): Buffer {
  const instruction = (code: number, operand: number, skip: number = 0): Buffer =>
    Buffer.concat([putU16(code), Buffer.from([skip, 0]), putU32(operand)]);
  return Buffer.concat([
    instruction(BPF.loadWord, senderOffset),
    // The program reads words as big-endian.
    ...ports.map((port, index) => instruction(BPF.jumpIfEqual, putU32(port).readUInt32BE(), ports.length - index)),
    instruction(BPF.finish, 0xffff_ffff),
    instruction(BPF.finish, 0),
  ]);
}

function subscribe(groups: readonly number[], listener: EventListener, filter?: Buffer): Subscription {
  const socket = new NetlinkSocket(protocols.netfilter);
  try {
    socket.reserve(eventBufferBytes);
    if (filter) socket.filter(filter);
    const readSome = socket.subscribe(
      groups,
      ({ type, data }) => {
        const entry = parseEntry(data);
        if (entry) listener.onEntry(entry, type === IPCTNL_MSG_CT.delete);
      },
      () => listener.onLoss(),
    );
    return { readSome, close: () => socket.close() };
  } catch (error) {
    socket.close();
    throw error;
  }
}

/**
 * Follows the table's changes. With `nf_conntrack_events` at 2, the default, an entry has events only if somebody was
 * subscribed when it was made.
 */
export function subscribeToConntrack(listener: EventListener): Subscription {
  return subscribe(Object.values(NFNLGRP_CONNTRACK), listener);
}

/** Keeps its sockets open, because closing one just after an nftables transaction blocks. */
export class ConntrackTable {
  private lister: NetlinkSocket | undefined;
  private writer: NetlinkSocket | undefined;

  /** Gives about 150 entries at a time. Those that come or go meanwhile may be missed. */
  *list(): Generator<ConntrackEntry[]> {
    const socket = this.takeLister();
    const request = { operation: "list the connections", type: IPCTNL_MSG_CT.get, body: Buffer.alloc(4) };
    try {
      for (const part of socket.dumpInParts(request))
        yield part.map((message) => parseEntry(message)).filter((entry) => entry !== undefined);
      this.lister ??= socket;
    } finally {
      // A socket that is in the middle of its list cannot be used again.
      if (this.lister !== socket) socket.close();
    }
  }

  find(protocol: number, tuple: Tuple): ConntrackEntry | undefined {
    const { type, body } = lookupOf(protocol, tuple);
    const request = { operation: "look up a connection", type, body: Buffer.from(body, "latin1") };
    const [reply] = unlessRefused(() => this.socket.request(request)) ?? [];
    return reply && parseEntry(reply);
  }

  /** Makes the requests in order. Returns the errno of each, which is 0 for success. */
  write(requests: readonly PackedRequest[]): number[] {
    const errnos: number[] = [];
    for (let start = 0; start < requests.length; start += requestsPerAttempt)
      errnos.push(...this.socket.attempt(requests.slice(start, start + requestsPerAttempt)));
    return errnos;
  }

  /** Follows the entries that are deleted or flushed on request, other than by `write`. */
  watchDeletions(listener: EventListener): Subscription {
    const { socket } = this;
    // The socket learns its port from an answer. Any will do.
    unlessRefused(() => socket.request({ operation: "ask conntrack", type: IPCTNL_MSG_CT.get, body: Buffer.alloc(4) }));
    return subscribe([NFNLGRP_CONNTRACK.destroy], listener, refusingSenders([0, socket.port ?? 0]));
  }

  close(): void {
    this.lister?.close();
    this.writer?.close();
    this.lister = this.writer = undefined;
  }

  /** Two listings at once each need a socket. */
  private takeLister(): NetlinkSocket {
    const socket = this.lister ?? new NetlinkSocket(protocols.netfilter);
    this.lister = undefined;
    return socket;
  }

  private get socket(): NetlinkSocket {
    return (this.writer ??= new NetlinkSocket(protocols.netfilter));
  }
}
