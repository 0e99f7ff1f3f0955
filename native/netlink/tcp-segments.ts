// A TCP connection's own counts of what it has sent, by sock_diag, as `ss --info` reads them.
import { putU32, readU32 } from "netlink/dist/structs.js";
import { field } from "./fields.ts";
import { addressFamilies, NetlinkSocket } from "./socket.ts";

const NETLINK_SOCK_DIAG = 4;
const SOCK_DIAG_BY_FAMILY = 20;
const IPPROTO_TCP = 6;
const TCP_ESTABLISHED = 1;
const INET_DIAG = { info: 2, mark: 15 } as const;
/** `struct inet_diag_msg`, and its `struct inet_diag_sockid`. */
const reply = { bytes: 72, idStart: 4, idBytes: 48 } as const;
/** Offsets in `struct tcp_info`. */
const tcpInfo = { lastDataReceivedMs: 52, retransmitted: 100, dataSegmentsOut: 156, duplicates: 216 } as const;

export interface TcpSegments {
  /** Names the connection to the kernel. */
  id: Buffer;
  /** Those with data. Both counts wrap at 2^32. */
  sent: number;
  /** Those sent again, less those that the peer says it got twice. */
  lost: number;
}

function ask(id: Buffer, isDump: boolean): (TcpSegments & { mark?: number; quietMs: number })[] {
  const wanted = Buffer.from([addressFamilies[4], IPPROTO_TCP, 1 << (INET_DIAG.info - 1), 0]);
  const body = Buffer.concat([wanted, putU32(1 << TCP_ESTABLISHED), id]);
  const request = { operation: "read a TCP connection's counters", type: SOCK_DIAG_BY_FAMILY, body };
  const socket = new NetlinkSocket(NETLINK_SOCK_DIAG);
  try {
    return (isDump ? socket.dump(request) : socket.request(request)).flatMap((message) => {
      const info = field(message, INET_DIAG.info, reply.bytes);
      const mark = field(message, INET_DIAG.mark, reply.bytes);
      if (!info || info.length < tcpInfo.duplicates + 4) return [];
      const read = (offset: number): number => readU32.call(info, offset);
      return {
        id: message.subarray(reply.idStart, reply.idStart + reply.idBytes),
        sent: read(tcpInfo.dataSegmentsOut),
        lost: read(tcpInfo.retransmitted) - read(tcpInfo.duplicates),
        mark: mark?.length === 4 ? readU32.call(mark, 0) : undefined,
        quietMs: read(tcpInfo.lastDataReceivedMs),
      };
    });
  } finally {
    socket.close();
  }
}

/** Of the IPv4 connections with this port at one end and this socket mark, the one that last received data. */
export function findTcpSegments(end: "local" | "remote", port: number, mark: number): TcpSegments | undefined {
  const filter = Buffer.alloc(reply.idBytes);
  filter.writeUInt16BE(port, end === "local" ? 0 : 2);
  const found = ask(filter, true).filter((connection) => connection.mark === mark);
  return found.sort((one, other) => one.quietMs - other.quietMs)[0];
}

/** Unlike a search, this does not walk all of the host's connections. Throws a KernelError if the connection has ended. */
export function readTcpSegments(id: Buffer): TcpSegments | undefined {
  return ask(id, false)[0];
}
