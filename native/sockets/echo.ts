import { randomBytes } from "node:crypto";
import { putString, putU16, putU32 } from "netlink/dist/structs.js";
import { addon, type RawSocket } from "../addon/load.ts";
import { addressFamilies } from "../netlink/socket.ts";
import { toBytes, type Address, type Family } from "../values/address.ts";
import type { DeviceName } from "../values/device-name.ts";
import { errnoOf, KernelError } from "../values/failure.ts";

const SOCK_RAW = 3;
const SOL_SOCKET = 1;
const SOL_RAW = 255;
const SO = { priority: 12, bindToDevice: 25, mark: 36 } as const;
const ICMP_FILTER = 1;
const icmp = {
  4: { protocol: 1, request: 8, reply: 0, filterLevel: SOL_RAW, filterWords: 1 },
  6: { protocol: 58, request: 128, reply: 129, filterLevel: 58, filterWords: 8 },
} as const;
const packetBytes = 16;

export interface EchoBinding {
  family: Family;
  device: DeviceName;
  mark?: number;
  /** The HTB class that the probes take. */
  priority?: number;
}

function checksum(packet: Buffer): number {
  let sum = 0;
  for (let offset = 0; offset < packet.length; offset += 2) sum += packet.readUInt16BE(offset);
  while (sum > 0xffff) sum = (sum & 0xffff) + (sum >>> 16);
  return ~sum & 0xffff;
}

function socketAddress(family: Family, target: Address): Buffer {
  const address = Buffer.alloc(family === 4 ? 16 : 28);
  putU16(addressFamilies[family]).copy(address);
  toBytes(target).copy(address, family === 4 ? 4 : 8);
  return address;
}

/** Sends ICMP echo requests out of one device, whatever the routing tables prefer. */
export class EchoSocket {
  private readonly socket: RawSocket;
  private readonly family: Family;
  /** A raw socket sees every reply on its device. These bytes, the identifier and the payload, tell ours apart. */
  private readonly template = randomBytes(packetBytes);
  private readonly buffer = Buffer.alloc(128);

  constructor(
    { family, device, mark = 0, priority = 0 }: EchoBinding,
    private readonly onReply: (sequence: number) => void,
  ) {
    const { protocol, reply, filterLevel, filterWords } = icmp[family];
    const onlyReplies = Array.from({ length: filterWords }, (_, word) =>
      putU32(word === reply >> 5 ? ~(1 << (reply & 31)) >>> 0 : 0xffff_ffff),
    );
    this.family = family;
    this.socket = new (addon().Socket)(addressFamilies[family], SOCK_RAW, protocol);
    try {
      this.socket.setOption(SOL_SOCKET, SO.bindToDevice, putString(device));
      this.socket.setOption(SOL_SOCKET, SO.mark, putU32(mark));
      this.socket.setOption(SOL_SOCKET, SO.priority, putU32(priority));
      this.socket.setOption(filterLevel, ICMP_FILTER, Buffer.concat(onlyReplies));
    } catch (error) {
      this.socket.close();
      throw new KernelError(`open a probe socket on ${device}`, errnoOf(error));
    }
    this.socket.onReadable(() => this.drain());
  }

  /** A probe that cannot be sent is a lost probe, not an error. */
  send(target: Address, sequence: number): void {
    const packet = Buffer.from(this.template);
    packet.writeUInt32BE(icmp[this.family].request * 2 ** 24, 0);
    packet.writeUInt16BE(sequence, 6);
    // The kernel sums ICMPv6 itself, as that sum covers the source address.
    if (this.family === 4) packet.writeUInt16BE(checksum(packet), 2);
    try {
      this.socket.send(packet, socketAddress(this.family, target));
    } catch (error) {
      if (errnoOf(error) === 0) throw error;
    }
  }

  /** Delivers the replies that wait. */
  drain(): void {
    for (let count = 0; count < 256; count++) {
      const length = this.receive();
      if (length < 0) return;
      const start = this.family === 4 ? (this.buffer.readUInt8(0) & 0x0f) * 4 : 0;
      const reply = this.buffer.subarray(start, length);
      if (reply.subarray(8).equals(this.template.subarray(8))) this.onReply(reply.readUInt16BE(6));
    }
  }

  close(): void {
    this.socket.close();
  }

  private receive(): number {
    try {
      return this.socket.receive(this.buffer);
    } catch {
      // An ICMP error for an earlier probe, whose timeout tells the same.
      return -1;
    }
  }
}
