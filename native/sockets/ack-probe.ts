import { randomInt } from "node:crypto";
import type { RawSocket } from "../addon/load.ts";
import { addressFamilies } from "../netlink/socket.ts";
import { drainSocket, ignoringErrno, openBound, socketAddress, socketTypes, type Binding } from "./binding.ts";
import { filterFor, IPPROTO_TCP, segmentIn, tcpFlags, tcpHeader, type TcpPort } from "./tcp-segment.ts";

/** Answers are awaited for this many probes. */
const mostWaiting = 16;

/**
 * Times round trips with TCP segments, for where ICMP gets special treatment. Each probe is a bare ACK, which the far
 * kernel answers with a reset (RFC 9293, section 3.10.7). That leaves no state there, and no program sees it.
 */
export class AckProbe {
  private readonly socket: RawSocket;
  private readonly buffer = Buffer.alloc(128);
  /** When each probe was sent, by the number that its reset will carry. */
  private readonly sentMs = new Map<number, number>();
  private number = randomInt(2 ** 31);

  /** No connection may use the port of `from`. Throws a KernelError if there is no socket to be had. */
  constructor(
    binding: Binding,
    private readonly from: TcpPort,
    private readonly to: TcpPort,
    private readonly onAnswer: (roundTripMs: number) => void,
  ) {
    this.socket = openBound(binding, [addressFamilies[4], socketTypes.raw, IPPROTO_TCP], (socket) => {
      socket.attachFilter(filterFor(from.port));
      socket.bind(socketAddress(from.address));
      socket.onReady("read", () => drainSocket(socket, this.buffer, (packet) => this.receive(packet)));
    });
  }

  send(): void {
    const { from, to } = this;
    const acknowledged = ++this.number;
    this.sentMs.delete(acknowledged - mostWaiting);
    this.sentMs.set(acknowledged, performance.now());
    const header = tcpHeader(from, to, { flags: tcpFlags.ack, sequence: 0, acknowledged });
    ignoringErrno(() => this.socket.send(header, socketAddress(to.address)));
  }

  close(): void {
    this.socket.close();
  }

  private receive(packet: Buffer): void {
    const number = segmentIn(packet)?.readUInt32BE(4) ?? -1;
    const sentMs = this.sentMs.get(number);
    this.sentMs.delete(number);
    if (sentMs !== undefined) this.onAnswer(performance.now() - sentMs);
  }
}
