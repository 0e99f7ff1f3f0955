import type { Path } from "../slices/model.ts";
import type { Clock, PacketCounts, PathPorts, ProbeSocket } from "./ports.ts";
import { Traffic } from "./traffic.ts";

/** Of IPv4 and of ICMP echo. */
const headerBytes = 20 + 8;
const mostBackdatingMs = 25;

/** Something has come through the tunnel. `payload` is given if it was an echo request. */
export type ArrivalListener = (atMs: number, payload?: Buffer) => void;

/** Which packets of a pair were answered. */
export interface PairAnswers {
  large: boolean;
  small: boolean;
}

/** Sends probes through one connected tunnel, and counts them so that they can be told from its traffic. */
export class ProbeChannel {
  private isOpen = true;
  private readMs = 0;

  private constructor(
    readonly deviceIndex: number,
    readonly traffic: Traffic,
    private readonly socket: ProbeSocket,
    private readonly clock: Clock,
    private readonly onArrival: ArrivalListener,
  ) {}

  /** Undefined if the device has gone. */
  static open(
    path: Path,
    deviceIndex: number,
    { probes, clock }: Pick<PathPorts, "probes" | "clock">,
    onArrival: ArrivalListener,
  ): ProbeChannel | undefined {
    const traffic = new Traffic();
    const socket = probes.open(path, deviceIndex, (request) => {
      traffic.countProbeReceived(request !== undefined);
      onArrival(clock.nowMs(), request);
    });
    return socket && new ProbeChannel(deviceIndex, traffic, socket, clock, onArrival);
  }

  /**
   * Takes in the socket and the device's counters. `counts` must be read first, so that its probes are in the socket.
   */
  read(counts: PacketCounts | undefined, nowMs: number): void {
    this.socket.drain();
    // Counters do not say when a packet came. It is dated halfway since the last reading, but never far back: after a
    // stall of this process that would look like silence.
    const atMs = nowMs - Math.min(mostBackdatingMs, (nowMs - this.readMs) / 2);
    this.readMs = nowMs;
    if (counts && this.traffic.read(counts, nowMs)) this.onArrival(atMs);
  }

  /** Returns a function that stops waiting for the answer. */
  send(payload: Buffer, onAnswer: () => void): () => void {
    if (!this.isOpen) return () => undefined;
    this.traffic.countProbeSent();
    return this.socket.send(payload, onAnswer);
  }

  /** `bytes` is the size of the whole IP packet. */
  sendSized(bytes: number, onAnswer: () => void): () => void {
    return this.send(Buffer.alloc(bytes - headerBytes), onAnswer);
  }

  /** Sends a packet of that size and then a small one. After `timeoutMs`, says which were answered. */
  sendPair(bytes: number, timeoutMs: number, onDone: (answers: PairAnswers) => void): void {
    const answers = { large: false, small: false };
    const cancelLarge = this.sendSized(bytes, () => (answers.large = true));
    const cancelSmall = this.sendSized(headerBytes, () => (answers.small = true));
    this.clock.after(timeoutMs, () => {
      if (this.isOpen) this.socket.drain();
      cancelLarge();
      cancelSmall();
      onDone(answers);
    });
  }

  close(): void {
    this.isOpen = false;
    this.socket.close();
  }
}
