import { randomBytes } from "node:crypto";
import type { RawSocket } from "../addon/load.ts";
import { toBytes, type Address } from "../net/address.ts";
import { linkAddress } from "./arp.ts";
import { drainSocket, ignoringErrno, type Binding } from "./binding.ts";
import { ethernetTypeIpv4, ipv4Packet, openTokenSocket } from "./token-socket.ts";

const IPPROTO_UDP = 17;
/** From port 49152 to 3785, which is BFD echo's. 16 bytes, and no checksum. */
const udpHeader = Buffer.from("c0000ec900100000", "hex");
const offsets = { sequence: 32, end: 36 } as const;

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
    const datagram = Buffer.concat([udpHeader, token, Buffer.alloc(offsets.end - offsets.sequence)]);
    this.template = ipv4Packet(IPPROTO_UDP, toBytes(own), toBytes(own), datagram);
    this.socket = openTokenSocket(binding, token, () => this.drain());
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
