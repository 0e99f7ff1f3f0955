import { putU16, putU32 } from "netlink/dist/structs.js";
import type { RawSocket } from "../addon/load.ts";
import { fromBytes, toBytes, type Address } from "../net/address.ts";
import { drainSocket, ignoringErrno, openBound, socketTypes, type Binding } from "./binding.ts";

export const AF_PACKET = 17;
export const ethernetTypeArp = Buffer.from("0806", "hex");
/** Ethernet and IPv4, their address lengths, and the operation. */
const requestHead = Buffer.from("0001080006040001", "hex");
const replyHead = Buffer.from("0001080006040002", "hex");
const macBytes = 6;
const packetBytes = 28;

/** `struct sockaddr_ll` */
export function linkAddress(deviceIndex: number, ethernetType: Buffer, mac: Buffer = Buffer.alloc(macBytes)): Buffer {
  const link = [putU16(AF_PACKET), ethernetType, putU32(deviceIndex), Buffer.from([0, 0, 0, macBytes])];
  return Buffer.concat([...link, mac], 20);
}

export function broadcastOn(deviceIndex: number): Buffer {
  return linkAddress(deviceIndex, ethernetTypeArp, Buffer.alloc(macBytes, 0xff));
}

export function arpRequest(source: Binding["source"], target: Address): Buffer {
  const sender = source ? [Buffer.from(source.mac.padEnd(12, "0"), "hex"), toBytes(source.address)] : [];
  return Buffer.concat([requestHead, Buffer.concat(sender, 10), Buffer.alloc(macBytes), toBytes(target)]);
}

/** Asks a neighbour for its MAC address, which it answers even if it drops every IP packet for itself. */
export class ArpSocket {
  /** From the latest reply to a request of this socket's. */
  answeredBy: Buffer | undefined;
  private readonly socket: RawSocket;
  private readonly broadcast: Buffer;
  private readonly buffer = Buffer.alloc(64);
  /** A reply does not say which request it answers, so it is taken for the latest. */
  private waiting: { target: Address; onAnswer: () => void }[] = [];

  constructor(private readonly binding: Binding) {
    this.broadcast = broadcastOn(binding.deviceIndex);
    this.socket = openBound(binding, [AF_PACKET, socketTypes.datagram, 0], (socket) => {
      socket.bind(this.broadcast);
      socket.onReady("read", () => this.drain());
    });
  }

  /** With `mac`, only that neighbour is asked, and the rest of the link is spared a broadcast. */
  send(target: Address, _: string, onAnswer: () => void, mac?: Buffer): () => void {
    const to = mac ? linkAddress(this.binding.deviceIndex, ethernetTypeArp, mac) : this.broadcast;
    const probe = { target, onAnswer };
    this.waiting.push(probe);
    ignoringErrno(() => this.socket.send(arpRequest(this.binding.source, target), to));
    return () => (this.waiting = this.waiting.filter((other) => other !== probe));
  }

  drain(): void {
    drainSocket(this.socket, this.buffer, (packet) => {
      if (packet.length < packetBytes || !packet.subarray(0, replyHead.length).equals(replyHead)) return;
      const from = fromBytes(packet.subarray(14, 18));
      const index = this.waiting.findLastIndex(({ target }) => target === from);
      if (index < 0) return;
      this.answeredBy = Buffer.from(packet.subarray(8, 8 + macBytes));
      this.waiting.splice(index, 1)[0]?.onAnswer();
    });
  }

  close(): void {
    this.socket.close();
  }
}
