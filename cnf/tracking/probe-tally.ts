import type { Samples } from "./quality.ts";

export interface ProbeCounts {
  sent: number;
  lost: number;
}

/** How much of a target's record of loss is left after one more round. */
const decay = 0.95;

/**
 * Counts a link's probes and losses since its start. Each round counts by the target that had lost least before it, so
 * that a dead or a rate-limiting target does not speak for the link.
 */
export class ProbeTally {
  sent = 0;
  lost = 0;
  private readonly lossScores: number[] = [];

  get counts(): ProbeCounts {
    return { sent: this.sent, lost: this.lost };
  }

  add(round: readonly Samples[]): void {
    let best = { score: Infinity, sent: 0, lost: 0 };
    round.forEach((samples, target) => {
      if (samples.length === 0) return;
      const score = this.lossScores[target] ?? 0;
      const lost = samples.reduce<number>((count, ms) => count + Number(ms === undefined), 0);
      this.lossScores[target] = score * decay + lost;
      if (score < best.score) best = { score, sent: samples.length, lost };
    });
    this.sent += best.sent;
    this.lost += best.lost;
  }
}
