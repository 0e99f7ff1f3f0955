import type { Path } from "../slices/model.ts";
import type { LossCount } from "./loss-statistics.ts";
import type { Counters, TcpSegments } from "./ports.ts";

const readIntervalMs = 200;
const searchIntervalMs = 10_000;
/** One reading counts for at most this much, so that a burst in a bulk transfer is not taken for lasting loss. */
const mostPerReading: LossCount = { sent: 12, lost: 2 };

/** Measures what a TCP tunnel loses on the way out. Its probes cannot tell, as TCP sends them again. */
export class TcpLoss {
  private last: TcpSegments | undefined;
  private dueMs = 0;

  /** What was sent and lost since the last reading. Undefined if that is too recent, or the kernel does not tell. */
  read(path: Path, counters: Counters, nowMs: number): LossCount | undefined {
    if (nowMs < this.dueMs) return undefined;
    const before = this.last;
    const last = counters.tcpSegments(path, before?.id);
    this.last = last;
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
