import { setTimeout as sleep } from "node:timers/promises";
import type { PacketCounts } from "../../native/netlink/counters.ts";
import { EchoSocket, echoHeaderBytes } from "../../native/sockets/echo.ts";
import type { Path } from "../slices/model.ts";
import { Traffic } from "./traffic.ts";

const ipHeaderBytes = 20;
const mostBackdatingMs = 25;

export interface LineListener {
  /** Something has come through the tunnel: the payload of an echo request, or anything else. */
  onArrival(atMs: number, payload?: Buffer): void;
}

/** The probes' way through one connected tunnel. */
export class ProbeLine {
  readonly traffic = new Traffic();
  private readonly socket: EchoSocket;
  private isOpen = true;
  private readMs = 0;

  /** Throws a KernelError if the device has gone. */
  constructor(
    private readonly path: Pick<Path, "device" | "linkLocal">,
    readonly deviceIndex: number,
    private readonly listener: LineListener,
  ) {
    this.socket = new EchoSocket({ family: 4, device: path.device, deviceIndex }, 0, {
      overhear: {
        address: path.linkLocal.local,
        onEcho: (request) => {
          // The kernel answers a request, which makes two packets.
          this.traffic.countProbePackets(request ? 2 : 1);
          listener.onArrival(performance.now(), request);
        },
      },
    });
  }

  /** `counts` must have been read before this call: a probe that they include has then reached the socket. */
  read(counts: PacketCounts | undefined, nowMs: number): void {
    this.socket.drain();
    // Counters do not tell when since the last reading. After a stall of ours, the benefit of the doubt goes to the path.
    const atMs = nowMs - Math.min(mostBackdatingMs, (nowMs - this.readMs) / 2);
    this.readMs = nowMs;
    if (counts && this.traffic.read(counts, nowMs)) this.listener.onArrival(atMs);
  }

  send(payload: Buffer, onAnswer: () => void): () => void {
    if (!this.isOpen) return () => undefined;
    this.traffic.countProbeSent();
    return this.socket.send(this.path.linkLocal.peer, "", onAnswer, payload);
  }

  /** `bytes` is the size of the whole IP packet. */
  sendSized(bytes: number, onAnswer: () => void): () => void {
    return this.send(Buffer.alloc(bytes - ipHeaderBytes - echoHeaderBytes), onAnswer);
  }

  /** Sends a packet of that size and then a small one, and says which were answered. */
  async compare(bytes: number, timeoutMs: number): Promise<{ large: boolean; small: boolean }> {
    const answered = { large: false, small: false };
    const cancels = [
      this.sendSized(bytes, () => (answered.large = true)),
      this.send(Buffer.alloc(0), () => (answered.small = true)),
    ];
    await sleep(timeoutMs, undefined, { ref: false });
    if (this.isOpen) this.socket.drain();
    for (const cancel of cancels) cancel();
    return answered;
  }

  close(): void {
    this.isOpen = false;
    this.socket.close();
  }
}
