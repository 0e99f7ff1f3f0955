import { randomBytes } from "node:crypto";
import { putU32 } from "netlink/dist/structs.js";
import type { RawSocket } from "../addon/load.ts";
import type { Address, Family } from "../net/address.ts";
import { addressFamilies } from "../netlink/socket.ts";
import { drainSocket, ignoringErrno, openBound, socketAddress, socketTypes, type Binding } from "./binding.ts";

const SOL_RAW = 255;
const ICMP_FILTER = 1;
const icmp = {
  4: { protocol: 1, request: 8, reply: 0, filterLevel: SOL_RAW, filterWords: 1, ttlOption: [0, 2] },
  6: { protocol: 58, request: 128, reply: 129, filterLevel: 58, filterWords: 8, ttlOption: [41, 16] },
} as const;
export const echoHeaderBytes = 8;
const tokenBytes = 8;

/** The Internet checksum (RFC 1071). */
export function checksum(packet: Buffer): number {
  let sum = 0;
  for (let offset = 0; offset < packet.length; offset += 2)
    sum += ((packet[offset] ?? 0) << 8) + (packet[offset + 1] ?? 0);
  while (sum > 0xffff) sum = (sum & 0xffff) + (sum >>> 16);
  return ~sum & 0xffff;
}

export interface EchoOptions {
  ttl?: number;
  /** For IPv4: is told of each echo packet to this address, and given the payload if it is a request. */
  overhear?: { address: Address; onEcho(request: Buffer | undefined): void };
}

/** Sends ICMP echo requests out of one device. */
export class EchoSocket {
  private readonly socket: RawSocket;
  private readonly family: Family;
  /** A raw socket sees every reply on its device. These bytes, the identifier and the payload, tell ours apart. */
  private readonly template: Buffer;
  private readonly buffer = Buffer.alloc(128);
  private readonly waiting = new Map<number, () => void>();
  private sequence = 0;
  /** Most sockets have one target. */
  private last: { target: Address; socketAddress: Buffer } | undefined;

  constructor(
    binding: Binding,
    payloadBytes: number,
    private readonly options: EchoOptions = {},
  ) {
    const { ttl, overhear } = options;
    const { protocol, request, reply, filterLevel, filterWords, ttlOption } = icmp[binding.family];
    const passed = (1 << (reply & 31)) | (overhear ? 1 << (request & 31) : 0);
    const filter = Array.from({ length: filterWords }, (_, word) =>
      putU32(word === reply >> 5 ? ~passed >>> 0 : 0xffff_ffff),
    );
    this.family = binding.family;
    this.template = randomBytes(echoHeaderBytes + payloadBytes);
    this.socket = openBound(binding, [addressFamilies[binding.family], socketTypes.raw, protocol], (socket) => {
      socket.setOption(filterLevel, ICMP_FILTER, Buffer.concat(filter));
      if (overhear) socket.bind(socketAddress(overhear.address));
      if (ttl !== undefined) socket.setOption(ttlOption[0], ttlOption[1], putU32(ttl));
      socket.onReady("read", () => this.drain());
    });
  }

  /** `more` follows the socket's own payload. */
  send(target: Address, _: string, onAnswer: () => void, more?: Buffer): () => void {
    const sequence = (this.sequence = (this.sequence + 1) & 0xffff);
    const packet = Buffer.concat(more ? [this.template, more] : [this.template]);
    packet.writeUInt32BE(icmp[this.family].request * 2 ** 24, 0);
    packet.writeUInt16BE(sequence, 6);
    // The kernel sums ICMPv6 itself, as that sum covers the source address.
    if (this.family === 4) packet.writeUInt16BE(checksum(packet), 2);
    this.waiting.set(sequence, onAnswer);
    if (this.last?.target !== target) this.last = { target, socketAddress: socketAddress(target) };
    const to = this.last.socketAddress;
    ignoringErrno(() => this.socket.send(packet, to));
    return () => this.waiting.delete(sequence);
  }

  drain(): void {
    drainSocket(this.socket, this.buffer, (datagram) => {
      const reply = datagram.subarray(this.family === 4 ? (datagram.readUInt8(0) & 0x0f) * 4 : 0);
      const same = (start: number, end: number): boolean =>
        end <= reply.length && reply.compare(this.template, start, end, start, end) === 0;
      if (reply.length < echoHeaderBytes) return;
      const isRequest = reply[0] === icmp[this.family].request;
      this.options.overhear?.onEcho(isRequest ? reply.subarray(echoHeaderBytes) : undefined);
      const tokenEnd = Math.min(this.template.length, echoHeaderBytes + tokenBytes);
      if (isRequest || !same(4, 6) || !same(echoHeaderBytes, tokenEnd)) return;
      const sequence = reply.readUInt16BE(6);
      const onAnswer = this.waiting.get(sequence);
      this.waiting.delete(sequence);
      onAnswer?.();
    });
  }

  close(): void {
    this.socket.close();
  }
}
