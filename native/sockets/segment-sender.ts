// Sends bare TCP segments from any address.
import { putU32 } from "netlink/dist/structs.js";
import { addon, type RawSocket } from "../addon/load.ts";
import { familyOfTuple, type Tuple } from "../netlink/conntrack-entry.ts";
import { big16, big32, byte, unpackAddress } from "../netlink/packed.ts";
import { addressFamilies } from "../netlink/socket.ts";
import { ignoringErrno, socketAddress, socketTypes } from "./binding.ts";
import { IPPROTO_TCP, tcpHeader } from "./tcp-segment.ts";

/** The sender writes the IP header too, and the socket receives nothing. */
const IPPROTO_RAW = 255;
const SOL_SOCKET = 1;
const SO = { priority: 12, forcedSendBuffer: 32, mark: 36 } as const;
/** Segments for a host that has gone wait for its ARP reply, and count against the socket meanwhile. */
const sendBufferBytes = 4 * 1024 * 1024;
const hopLimit = 64;
const tcpHeaderBytes = 20;
const ipv4HeaderBytes = 20;

export interface Segment {
  /** The segment goes to this tuple's source, as if from its destination. */
  answers: Tuple;
  flags: number;
  sequence: number;
  /** The packet mark that routes it. */
  mark: number;
}

/** The kernel fills in an IPv4 header's id and checksum. */
function ipHeaderOf(answered: Tuple): Buffer {
  const head =
    familyOfTuple(answered) === 4
      ? big16(0x4500) +
        big16(ipv4HeaderBytes + tcpHeaderBytes) +
        big32(0) +
        byte(hopLimit) +
        byte(IPPROTO_TCP) +
        big16(0)
      : big32(0x6000_0000) + big16(tcpHeaderBytes) + byte(IPPROTO_TCP) + byte(hopLimit);
  return Buffer.from(head + answered.destination + answered.source, "latin1");
}

export class SegmentSender {
  private sockets: Partial<Record<4 | 6, RawSocket>> = {};

  /** Each segment has this `meta priority`, by which nftables can know it. */
  constructor(private readonly priority: number) {}

  /** A segment that has no route is lost, like any other. Throws if no raw socket can be opened. */
  send({ answers, flags, sequence, mark }: Segment): void {
    const socket = this.socketFor(familyOfTuple(answers));
    const from = { address: unpackAddress(answers.destination), port: answers.destinationPort };
    const to = { address: unpackAddress(answers.source), port: answers.sourcePort };
    // The pseudo-headers of both families have the same sum.
    const packet = Buffer.concat([ipHeaderOf(answers), tcpHeader(from, to, { flags, sequence, acknowledged: 0 })]);
    socket.setOption(SOL_SOCKET, SO.mark, putU32(mark));
    ignoringErrno(() => socket.send(packet, socketAddress(to.address)));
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
