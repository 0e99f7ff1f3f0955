import type { ProbeCounts } from "../../cnf/tracking/probe-tally.ts";
import { hourMs, minuteMs } from "./model.ts";

const loss = { leastPercent: 5, leastProbes: 5, windowMs: 30_000, windowProbes: 20 } as const;
const delay = { leastFactor: 2, leastAddedMs: 50, leastMs: 3000 } as const;
/** How slowly the usual round trip follows a rise that is no spell. */
const usualRiseMs = 10 * minuteMs;
/** A delay that lasts this long is the link's usual one from then on. */
const longestDelayMs = 6 * hourMs;
/** A spell is over after this long without a sign of it. */
const calmMs = 15_000;
/** The worst figures are kept for this long, as the next spell may be part of the same outage. */
const worstKeptMs = minuteMs;

export interface Spell {
  sinceMs: number;
  untilMs: number;
  cause: string;
}

/** Finds spells of loss or delay in the probes of one link, for as long as it is up on one underlay. */
export class QualityWatch {
  private readonly window: (ProbeCounts & { fromMs: number })[] = [];
  private usualMs: number | undefined;
  private slowSinceMs: number | undefined;
  private bad: { sinceMs: number; untilMs: number; lossPercent: number; rttMs: number } | undefined;

  /** Takes in the probes that were settled between two times, and the round trip at the end. */
  add(probes: ProbeCounts, rttMs: number | undefined, fromMs: number, nowMs: number): void {
    if (probes.sent === 0) return;
    const lossy = this.lossOf(probes, fromMs, nowMs);
    const slowSinceMs = rttMs === undefined ? undefined : this.delayOf(rttMs, nowMs - fromMs, nowMs);
    if (!lossy && slowSinceMs === undefined) return;
    const calmForMs = nowMs - (this.bad?.untilMs ?? -Infinity);
    const worst = calmForMs < calmMs + worstKeptMs ? this.bad : undefined;
    const sinceMs = Math.min(lossy?.sinceMs ?? nowMs, slowSinceMs ?? nowMs);
    this.bad = {
      sinceMs: worst && calmForMs < calmMs ? worst.sinceMs : sinceMs,
      untilMs: nowMs,
      lossPercent: Math.max(worst?.lossPercent ?? 0, lossy?.percent ?? 0),
      rttMs: Math.max(worst?.rttMs ?? 0, slowSinceMs === undefined ? 0 : (rttMs ?? 0)),
    };
  }

  spell(nowMs: number): Spell | undefined {
    const { bad, usualMs = 0 } = this;
    if (!bad || nowMs - bad.untilMs >= calmMs) return undefined;
    const causes = [
      bad.lossPercent > 0 && `loss of up to ${Math.round(bad.lossPercent)} %`,
      bad.rttMs > 0 && `delay of up to ${Math.round(bad.rttMs)} ms, where ${usualMs.toFixed(1)} ms is usual`,
    ];
    return { sinceMs: bad.sinceMs, untilMs: bad.untilMs, cause: causes.filter(Boolean).join(", and ") };
  }

  /** The loss since the first in the window, if it goes on and is too much. One burst is not enough. */
  private lossOf(latest: ProbeCounts, fromMs: number, nowMs: number): { sinceMs: number; percent: number } | undefined {
    const { window } = this;
    const total = (name: keyof ProbeCounts): number => window.reduce((sum, counts) => sum + counts[name], 0);
    if (latest.lost > 0 || window.length > 0) window.push({ sent: latest.sent, lost: latest.lost, fromMs });
    for (let first = window[0]; first; first = window[0]) {
      const isOld = nowMs - first.fromMs > loss.windowMs && total("sent") - first.sent >= loss.windowProbes;
      if (first.lost > 0 && !isOld) break;
      window.shift();
    }
    const [first, second] = window;
    if (!first || !second || latest.lost === 0 || total("lost") < loss.leastProbes) return undefined;
    const percent = (100 * total("lost")) / total("sent");
    return percent >= loss.leastPercent ? { sinceMs: first.fromMs, percent } : undefined;
  }

  /** Since when the round trip has been too long, if it has for long enough. */
  private delayOf(rttMs: number, intervalMs: number, nowMs: number): number | undefined {
    if (nowMs - (this.slowSinceMs ?? nowMs) > longestDelayMs) this.usualMs = undefined;
    const usualMs = (this.usualMs ??= rttMs);
    if (rttMs >= Math.max(delay.leastFactor * usualMs, usualMs + delay.leastAddedMs)) {
      this.slowSinceMs ??= nowMs;
      return nowMs - this.slowSinceMs >= delay.leastMs ? this.slowSinceMs : undefined;
    }
    this.slowSinceMs = undefined;
    this.usualMs += (rttMs - usualMs) * (rttMs < usualMs ? 0.5 : intervalMs / usualRiseMs);
    return undefined;
  }
}
