import { putU32 } from "netlink/dist/structs.js";
import type { RawSocket } from "../addon/load.ts";
import { fromBytes, toBytes, type Address } from "../net/address.ts";
import { addressFamilies } from "../netlink/socket.ts";
import { drainSocket, ignoringErrno, openBound, socketAddress, socketTypes, type Binding } from "./binding.ts";

const IPPROTO_IPV6 = 41;
const IPPROTO_ICMPV6 = 58;
const IPV6_MULTICAST_HOPS = 18;
const ICMP6_FILTER = 1;
const solicitation = 135;
const advertisement = 136;
const solicitedFlag = 0x40;
const targetOffset = 8;
const messageBytes = 24;
/** ff02::1:ff00:0/104, to which a target's last three bytes are added. */
const solicitedNodes = Buffer.from("ff0200000000000000000001ff", "hex");
/** The option "source link-layer address", and its length in units of 8 bytes. */
const sourceOptionHead = Buffer.from([1, 1]);

/** IPv6's ARP: sends neighbour solicitations (RFC 4861), which a router answers even if it drops every ping. */
export class NeighbourSocket {
  private readonly socket: RawSocket;
  private readonly buffer = Buffer.alloc(64);
  /** An advertisement does not say which solicitation it answers, so it is taken for the latest. */
  private waiting: { target: Address; onAnswer: () => void }[] = [];

  constructor(private readonly binding: Binding) {
    const filter = Array.from({ length: 8 }, (_, word) =>
      putU32(word === advertisement >> 5 ? ~(1 << (advertisement & 31)) >>> 0 : 0xffff_ffff),
    );
    this.socket = openBound(binding, [addressFamilies[6], socketTypes.raw, IPPROTO_ICMPV6], (socket) => {
      socket.setOption(IPPROTO_ICMPV6, ICMP6_FILTER, Buffer.concat(filter));
      // A neighbour refuses any other hop limit.
      socket.setOption(IPPROTO_IPV6, IPV6_MULTICAST_HOPS, putU32(255));
      socket.onReady("read", () => this.drain());
    });
  }

  send(target: Address, _: string, onAnswer: () => void): () => void {
    const probe = { target, onAnswer };
    this.waiting.push(probe);
    const bytes = toBytes(target);
    const group = fromBytes(Buffer.concat([solicitedNodes, bytes.subarray(solicitedNodes.length)]));
    const head = Buffer.concat([Buffer.from([solicitation])], targetOffset);
    const mac = Buffer.from(this.binding.source?.mac ?? "", "hex");
    ignoringErrno(() => this.socket.send(Buffer.concat([head, bytes, sourceOptionHead, mac]), socketAddress(group)));
    return () => (this.waiting = this.waiting.filter((other) => other !== probe));
  }

  drain(): void {
    drainSocket(this.socket, this.buffer, (packet) => {
      if (packet.length < messageBytes || (packet.readUInt8(4) & solicitedFlag) === 0) return;
      const from = fromBytes(packet.subarray(targetOffset, messageBytes));
      const index = this.waiting.findLastIndex(({ target }) => target === from);
      if (index >= 0) this.waiting.splice(index, 1)[0]?.onAnswer();
    });
  }

  close(): void {
    this.socket.close();
  }
}
