// The traffic of one run: a TCP stream whose receiver acknowledges what it has read, and an echo beside it.
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import type { Socket } from "node:net";
import type { Run } from "../../peers/speedtest.ts";

/** Also the first window. At 500 kbit/s it takes 130 ms. */
const leastWindowBytes = 8192;
const chunkBytes = 64 * 1024;
/** An acknowledgement is the count of bytes so far, as a double. */
const ackBytes = 8;
const ackPauseMs = 5;

/** Gives the bytes that have reached the receiver. */
export type Progress = () => number;

interface Mark {
  bytes: number;
  atMs: number;
}

/**
 * Decides how much may be under way: what was delivered in the last round trip and `queueMs`. TCP alone would fill a
 * modem's buffer with seconds of data, and the probes behind it would take the line for dead.
 */
export class SendWindow {
  sentBytes = 0;
  ackedBytes = 0;
  private readonly writes: Mark[] = [];
  private readonly acks: Mark[] = [];
  private ackedBefore = 0;
  private baseRttMs = Infinity;

  constructor(private readonly queueMs: number) {}

  get roomBytes(): number {
    return Math.max(leastWindowBytes, this.ackedBytes - this.ackedBefore) - (this.sentBytes - this.ackedBytes);
  }

  onWrite(bytes: number, nowMs: number): void {
    this.sentBytes += bytes;
    this.writes.push({ bytes: this.sentBytes, atMs: nowMs });
  }

  onAck(bytes: number, nowMs: number): void {
    const { writes, acks, queueMs } = this;
    // The count is the peer's word.
    if (!(bytes > this.ackedBytes && bytes <= this.sentBytes)) return;
    this.ackedBytes = bytes;
    while (writes[0] && writes[0].bytes < bytes) writes.shift();
    const rttMs = nowMs - (writes[0]?.atMs ?? nowMs);
    this.baseRttMs = Math.min(this.baseRttMs, rttMs);
    // Until a queue shows, the window may double in each round trip, or a long line would never fill.
    const extraMs = rttMs < this.baseRttMs + queueMs / 2 ? Math.max(queueMs, this.baseRttMs) : queueMs;
    acks.push({ bytes, atMs: nowMs });
    for (; acks[0] && acks[0].atMs < nowMs - this.baseRttMs - extraMs; acks.shift()) this.ackedBefore = acks[0].bytes;
  }
}

/** Sends until the run's bytes have gone, or the socket is destroyed. */
export function sendStream(socket: Socket, { bytes, queueMs }: Pick<Run, "bytes" | "queueMs">): Progress {
  const chunk = randomBytes(chunkBytes);
  const window = new SendWindow(queueMs);
  const fill = (): void => {
    while (socket.writable && !socket.writableNeedDrain) {
      const length = Math.min(chunkBytes, window.roomBytes, bytes - window.sentBytes);
      if (length <= 0) return;
      window.onWrite(length, performance.now());
      socket.write(chunk.subarray(0, length));
    }
  };
  let unread: Buffer = Buffer.alloc(0);
  socket.on("drain", fill).on("data", (data: Buffer) => {
    unread = Buffer.concat([unread, data]);
    const whole = unread.length - (unread.length % ackBytes);
    if (whole > 0) window.onAck(Math.floor(unread.readDoubleBE(whole - ackBytes)), performance.now());
    unread = unread.subarray(whole);
    fill();
  });
  fill();
  return () => window.ackedBytes;
}

/** Reads and acknowledges. A sender that goes past the run's bytes is cut off. */
export function receiveStream(socket: Socket, { bytes }: Pick<Run, "bytes">): Progress {
  let receivedBytes = 0;
  let timer: NodeJS.Timeout | undefined;
  const acknowledge = (): void => {
    timer = undefined;
    const ack = Buffer.alloc(ackBytes);
    ack.writeDoubleBE(receivedBytes);
    if (socket.writable) socket.write(ack);
  };
  socket.on("data", (data: Buffer) => {
    receivedBytes += data.length;
    if (receivedBytes > bytes) reset(socket);
    else timer ??= setTimeout(acknowledge, ackPauseMs);
  });
  return () => receivedBytes;
}

/** A reset also drops what the kernel still has to send, and frees the port at once. */
export function reset(socket: Socket): void {
  if (socket.writable) socket.resetAndDestroy();
  else socket.destroy();
}

/** Answers single bytes. Anything more is no echo request, and would be traffic beyond the run's bytes. */
export function serveEcho(socket: Socket): void {
  socket.on("data", (data: Buffer) => (data.length === 1 ? socket.write(data) : reset(socket)));
}

/** Times one byte there and back, in the lane of ordinary traffic. Rejects if the socket fails or `signal` aborts. */
export async function echoMs(socket: Socket, byte: number, signal: AbortSignal): Promise<number> {
  const startMs = performance.now();
  socket.write(Buffer.from([byte]));
  await once(socket, "data", { signal });
  return performance.now() - startMs;
}
