// Sends bare TCP segments from any address.
import { putU32 } from "netlink/dist/structs.js";
import { addon, type RawSocket } from "../addon/load.ts";
import { fromBytes } from "../net/address.ts";
import { familyOfTuple, ipProtocols, type Tuple } from "../netlink/conntrack-entry.ts";
import { big16, big32, byte, type Packed } from "../netlink/packed.ts";
import { addressFamilies } from "../netlink/socket.ts";
import { ignoringErrno, socketAddress, socketTypes } from "./binding.ts";

/** The sender writes the IP header too, and the socket receives nothing. */
const IPPROTO_RAW = 255;
const SOL_SOCKET = 1;
const SO = { priority: 12, forcedSendBuffer: 32, mark: 36 } as const;
/** Segments for a host that has gone wait for its ARP reply, and count against the socket meanwhile. */
const sendBufferBytes = 4 * 1024 * 1024;
const hopLimit = 64;
const tcpHeaderBytes = 20;
const ipv4HeaderBytes = 20;

export const tcpFlags = { syn: 0x02, reset: 0x04, ack: 0x10 } as const;

export interface Segment {
  /** The segment goes to this tuple's source, as if from its destination. */
  answers: Tuple;
  flags: number;
  sequence: number;
  /** The packet mark that routes it. */
  mark: number;
}

/** RFC 1071, for an even number of bytes. */
function checksum(bytes: Packed): number {
  let sum = 0;
  for (let at = 0; at < bytes.length; at += 2) sum += (bytes.charCodeAt(at) << 8) | bytes.charCodeAt(at + 1);
  while (sum > 0xffff) sum = (sum & 0xffff) + (sum >>> 16);
  return ~sum & 0xffff;
}

/** The kernel fills in an IPv4 header's id and checksum. */
function packetOf({ answers, flags, sequence }: Segment): Buffer {
  const addresses = answers.destination + answers.source;
  const ports = big16(answers.destinationPort) + big16(answers.sourcePort);
  const head = ports + big32(sequence) + big32(0) + byte((tcpHeaderBytes / 4) << 4) + byte(flags) + big16(0);
  const sum = checksum(addresses + big16(ipProtocols.tcp) + big16(tcpHeaderBytes) + head);
  const ip =
    familyOfTuple(answers) === 4
      ? big16(0x4500) +
        big16(ipv4HeaderBytes + tcpHeaderBytes) +
        big32(0) +
        byte(hopLimit) +
        byte(ipProtocols.tcp) +
        big16(0)
      : big32(0x6000_0000) + big16(tcpHeaderBytes) + byte(ipProtocols.tcp) + byte(hopLimit);
  return Buffer.from(ip + addresses + head + big16(sum) + big16(0), "latin1");
}

export class SegmentSender {
  private sockets: Partial<Record<4 | 6, RawSocket>> = {};

  /** Each segment has this `meta priority`, by which nftables can know it. */
  constructor(private readonly priority: number) {}

  /** A segment that has no route is lost, like any other. Throws if no raw socket can be opened. */
  send(segment: Segment): void {
    const socket = this.socketFor(familyOfTuple(segment.answers));
    const to = socketAddress(fromBytes(Buffer.from(segment.answers.source, "latin1")));
    socket.setOption(SOL_SOCKET, SO.mark, putU32(segment.mark));
    ignoringErrno(() => socket.send(packetOf(segment), to));
  }

  close(): void {
    for (const socket of Object.values(this.sockets)) socket.close();
    this.sockets = {};
  }

  private socketFor(family: 4 | 6): RawSocket {
    const known = this.sockets[family];
    if (known) return known;
    const socket = (this.sockets[family] = new (addon().Socket)(addressFamilies[family], socketTypes.raw, IPPROTO_RAW));
    socket.setOption(SOL_SOCKET, SO.priority, putU32(this.priority));
    ignoringErrno(() => socket.setOption(SOL_SOCKET, SO.forcedSendBuffer, putU32(sendBufferBytes)));
    return socket;
  }
}
