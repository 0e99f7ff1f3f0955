import { randomBytes } from "node:crypto";
import type { RawSocket } from "../addon/load.ts";
import { toBytes, type Address } from "../net/address.ts";
import { AF_PACKET, linkAddress } from "./arp.ts";
import { bpfInstruction, drainSocket, ignoringErrno, openBound, socketTypes, type Binding } from "./binding.ts";
import { checksum } from "./echo.ts";

const ethernetTypeIpv4 = Buffer.from("0800", "hex");
/** 36 bytes, don't fragment, a time to live of 255, UDP. The checksum and the addresses follow. */
const ipHead = Buffer.from("4500002400004000ff11", "hex");
/** From port 49152 to 3785, which is BFD echo's. 16 bytes, and no checksum. */
const udpHeader = Buffer.from("c0000ec900100000", "hex");
const offsets = { checksum: 10, token: 28, sequence: 32, end: 36 } as const;
const bpf = { loadWord: 0x20, ifEqual: 0x15, verdict: 0x06 } as const;

/** A classic BPF program, so that the WAN's other packets never reach the socket. */
function filterFor(token: Buffer): Buffer {
  return Buffer.concat([
    bpfInstruction(bpf.loadWord, offsets.token),
    bpfInstruction(bpf.ifEqual, token.readUInt32BE(), 1),
    bpfInstruction(bpf.verdict, offsets.end),
    bpfInstruction(bpf.verdict, 0),
  ]);
}

/**
 * Hands an IPv4 router a packet for our own address, which it returns if it forwards at all, as BFD's echo does
 * (RFC 5881). Limits on pings to the router do not touch it. Some routers never send a packet back the way it came.
 */
export class ForwardingEchoSocket {
  private readonly socket: RawSocket;
  private readonly template: Buffer;
  private readonly buffer = Buffer.alloc(offsets.end);
  private readonly waiting = new Map<number, () => void>();
  private sequence = 0;

  constructor(
    private readonly binding: Binding,
    own: Address,
  ) {
    const token = randomBytes(4);
    const ipHeader = Buffer.concat([ipHead, Buffer.alloc(2), toBytes(own), toBytes(own)]);
    ipHeader.writeUInt16BE(checksum(ipHeader), offsets.checksum);
    this.template = Buffer.concat([ipHeader, udpHeader, token], offsets.end);
    this.socket = openBound(binding, [AF_PACKET, socketTypes.datagram, 0], (socket) => {
      socket.attachFilter(filterFor(token));
      socket.bind(linkAddress(binding.deviceIndex, ethernetTypeIpv4));
      socket.onReady("read", () => this.drain());
    });
  }

  send(routerMac: Buffer, onAnswer: () => void): () => void {
    const sequence = (this.sequence = (this.sequence + 1) >>> 0);
    const packet = Buffer.from(this.template);
    packet.writeUInt32BE(sequence, offsets.sequence);
    this.waiting.set(sequence, onAnswer);
    ignoringErrno(() => this.socket.send(packet, linkAddress(this.binding.deviceIndex, ethernetTypeIpv4, routerMac)));
    return () => this.waiting.delete(sequence);
  }

  drain(): void {
    drainSocket(this.socket, this.buffer, (packet) => {
      if (packet.length < offsets.end) return;
      const sequence = packet.readUInt32BE(offsets.sequence);
      const onAnswer = this.waiting.get(sequence);
      this.waiting.delete(sequence);
      onAnswer?.();
    });
  }

  close(): void {
    this.socket.close();
  }
}
