import type { LossCount } from "./loss-statistics.ts";

/** A probe is lost once one that was sent this much later has been answered, as jitter can change their order. */
const reorderingMs = 200;
const mostOpen = 200;

export interface SentProbe {
  sentMs: number;
  isAnswered: boolean;
  /** Stops waiting for the answer. */
  cancel(): void;
}

/** Measures what a UDP tunnel loses, there and back. */
export class ProbeLoss {
  private readonly open: SentProbe[] = [];
  private wasLost = false;

  add(probe: SentProbe): void {
    if (this.open.push(probe) > mostOpen) this.open.shift()?.cancel();
  }

  /** Counts the probes that an answer to this one settles. A run of losses is one event, and counts once. */
  settle(answered: SentProbe): LossCount | undefined {
    const count: LossCount = { sent: 0, lost: 0 };
    for (let probe = this.open[0]; probe; probe = this.open[0]) {
      if (!probe.isAnswered && probe.sentMs > answered.sentMs - reorderingMs) break;
      count.sent++;
      if (!probe.isAnswered && !this.wasLost) count.lost++;
      this.wasLost = !probe.isAnswered;
      this.open.shift()?.cancel();
    }
    return count.sent > 0 ? count : undefined;
  }

  /** What is lost in an outage or a move says nothing of the path's usual loss. */
  forget(): void {
    for (const probe of this.open.splice(0)) probe.cancel();
  }
}
