import { KernelError } from "../../native/errors/failure.ts";
import { findTcpSegments, readTcpSegments, type TcpSegments } from "../../native/netlink/tcp-segments.ts";
import type { Path } from "../slices/model.ts";
import type { Tally } from "./loss-statistics.ts";

const readIntervalMs = 200;
const searchIntervalMs = 10_000;
/** One reading counts for at most this much, so that a burst in a bulk transfer is not taken for lasting loss. */
const mostPerReading: Tally = { sent: 12, lost: 2 };

/** Measures what a TCP tunnel loses on the way out. Its probes cannot tell, as TCP sends them again. */
export class TcpLoss {
  private last: TcpSegments | undefined;
  private dueMs = 0;

  /** What was sent and lost since the last reading. Undefined if that is too recent, or the kernel does not tell. */
  read({ pairing, port }: Path, socketMark: number, nowMs: number): Tally | undefined {
    if (nowMs < this.dueMs) return undefined;
    const before = this.last;
    try {
      const end = pairing.role === "Server" ? "local" : "remote";
      this.last = before ? readTcpSegments(before.id) : findTcpSegments(end, port, socketMark);
    } catch (error) {
      if (!(error instanceof KernelError)) throw error;
      this.last = undefined;
    }
    const { last } = this;
    this.dueMs = nowMs + (before || last ? readIntervalMs : searchIntervalMs);
    if (!before || !last) return undefined;
    const sent = last.sent - before.sent;
    if (sent <= 0) {
      this.last = undefined;
      this.dueMs = nowMs + searchIntervalMs;
      return undefined;
    }
    const weight = Math.min(1, mostPerReading.sent / sent);
    return { sent: sent * weight, lost: Math.min(mostPerReading.lost, (last.lost - before.lost) * weight) };
  }
}
