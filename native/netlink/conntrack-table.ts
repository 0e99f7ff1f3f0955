// Lists, follows and writes whole entries of the conntrack table.
import { readFileSync } from "node:fs";
import { putU16, putU32 } from "netlink/dist/structs.js";
import { unlessRefused } from "../errors/failure.ts";
import { IPCTNL_MSG_CT, lookupOf, parseEntry, type ConntrackEntry, type Tuple } from "./conntrack-entry.ts";
import { NetlinkSocket, protocols, requestsPerAttempt, type PackedRequest } from "./socket.ts";

const NFNLGRP_CONNTRACK = { new: 1, update: 2, destroy: 3 } as const;
/** The kernel doubles it, and charges about 1 KB for an event. It takes the memory only while events wait. */
const eventBufferBytes = 8 * 1024 * 1024;
/** The classic BPF program `ret #0`. */
const refuseAll = Buffer.concat([putU16(0x06), putU16(0), putU32(0)]);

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

/**
 * Follows the table's changes. With `nf_conntrack_events` at 2, the default, an entry has events only if somebody
 * listened when it was made. A subscription without a listener is for that, and reads nothing.
 */
export function subscribeToConntrack(listener?: EventListener): Subscription {
  const socket = new NetlinkSocket(protocols.netfilter);
  try {
    if (listener) socket.reserve(eventBufferBytes);
    else socket.filter(refuseAll);
    const readSome = socket.subscribe(
      listener ? Object.values(NFNLGRP_CONNTRACK) : [NFNLGRP_CONNTRACK.destroy],
      ({ type, data }) => {
        const entry = parseEntry(data);
        if (entry) listener?.onEntry(entry, type === IPCTNL_MSG_CT.delete);
      },
      () => listener?.onLoss(),
    );
    return { readSome, close: () => socket.close() };
  } catch (error) {
    socket.close();
    throw error;
  }
}

/** Keeps its sockets open, because closing one just after an nftables transaction blocks. */
export class ConntrackTable {
  private lister: NetlinkSocket | undefined;
  private writer: NetlinkSocket | undefined;

  /** Gives about 150 entries at a time. Those that come or go meanwhile may be missed. */
  *list(): Generator<ConntrackEntry[]> {
    const socket = this.lister ?? new NetlinkSocket(protocols.netfilter);
    this.lister = undefined;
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

  close(): void {
    this.lister?.close();
    this.writer?.close();
    this.lister = this.writer = undefined;
  }

  private get socket(): NetlinkSocket {
    return (this.writer ??= new NetlinkSocket(protocols.netfilter));
  }
}
