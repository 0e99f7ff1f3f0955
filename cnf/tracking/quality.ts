import type { QualityLimits, Thresholds, Tracking } from "./options.ts";

/** What one target answered in one round: a round trip, or undefined, for each probe. Empty if it was skipped. */
export type Samples = (number | undefined)[];
export type Quality = Required<QualityLimits>;

const measures = ["lossPercent", "latencyMs", "jitterMs"] as const;
/** Fewer round trips than this say more of one slow reply than of the link. */
const leastRoundTrips = 5;

/** One target's latest rounds. Every status reads these of every path, so they are flat lists of plain numbers. */
interface Series {
  /** How many probes each round had. */
  counts: number[];
  /** NaN is a lost probe. */
  roundTripsMs: number[];
}

/** One target's figures, if it was probed often enough. */
function rate({ counts, roundTripsMs }: Series, rounds: number, size: number): Quality | [] {
  let [probed, answers, sumMs, stepsMs, lastMs] = [0, 0, 0, 0, 0];
  for (const count of counts) if (count > 0) probed++;
  // A target that is only tried when another has just failed is no fair sample.
  if (probed * 2 < rounds) return [];
  for (const ms of roundTripsMs) {
    if (Number.isNaN(ms)) continue;
    if (answers++ > 0) stepsMs += Math.abs(ms - lastMs);
    sumMs += ms;
    lastMs = ms;
  }
  const sent = roundTripsMs.length;
  const mean = (sum: number, count: number): number =>
    answers === 0 ? Infinity : count < leastRoundTrips ? 0 : sum / count;
  return {
    lossPercent: ((100 * (sent - answers)) / sent) * Math.min(1, rounds / size),
    latencyMs: mean(sumMs, answers),
    jitterMs: mean(stepsMs, answers - 1),
  };
}

/** The latest rounds of one link. */
export class QualityWindow {
  private targets: Series[] = [];
  private rounds = 0;

  add(round: Samples[], size: number): void {
    this.rounds = Math.min(size, this.rounds + 1);
    this.targets = round.map((samples, target) => {
      const series = this.targets[target] ?? { counts: [], roundTripsMs: [] };
      series.counts.push(samples.length);
      for (const ms of samples) series.roundTripsMs.push(ms ?? NaN);
      while (series.counts.length > size) series.roundTripsMs.splice(0, series.counts.shift());
      return series;
    });
  }

  /**
   * The figures of the `reliability`-th best target, so that one dead or distant target does not speak for the link.
   * Rounds that have not happened yet count as answered: two early losses are not a lossy link.
   */
  measure(reliability: number, size: number): Quality | undefined {
    const rated = this.targets.flatMap((series) => rate(series, this.rounds, size));
    if (rated.length === 0) return undefined;
    const pick = (measure: (typeof measures)[number]): number => {
      const finite = rated
        .map((quality) => quality[measure])
        .filter(Number.isFinite)
        .sort((one, other) => one - other);
      return finite[Math.min(reliability, finite.length) - 1] ?? 0;
    };
    return { lossPercent: pick("lossPercent"), latencyMs: pick("latencyMs"), jitterMs: pick("jitterMs") };
  }
}

/** One set of thresholds' verdict on one link. Between failure and recovery, it stays as it is. */
export class QualityVerdict {
  /** Why the link is bad, while it is. */
  fault: string | undefined;
  /** The rounds since it turned bad fail the thresholds by themselves, so it was no single burst. */
  isConfirmed = false;
  private goodRounds = 0;
  private since: { window: QualityWindow; rounds: number } | undefined;

  /** Recovery must last a whole window, or a link that hovers near the threshold would flap on a lucky run. */
  review(quality: Quality, { failure, recovery }: Thresholds, window: number): void {
    const failed = measures.find((measure) => quality[measure] >= (failure[measure] ?? Infinity));
    const recovered = !failed && measures.every((measure) => quality[measure] <= (recovery[measure] ?? Infinity));
    this.goodRounds = recovered ? this.goodRounds + 1 : 0;
    if (failed) this.fault ??= `${failed} reached ${failure[failed] ?? 0}`;
    else if (this.goodRounds >= window) this.fault = undefined;
  }

  /** Call this with each round, after `review`. */
  confirm(round: Samples[], { failure }: Thresholds, tracking: Tracking): void {
    if (!this.fault) {
      this.isConfirmed = false;
      this.since = undefined;
    } else if (!this.since) this.since = { window: new QualityWindow(), rounds: 0 };
    else if (!this.isConfirmed) {
      const { reliability, window, intervalMs, flushAfterMs } = tracking;
      // The rest of the burst that made it bad must not confirm that.
      if (++this.since.rounds * intervalMs < flushAfterMs) return;
      this.since.window.add(round, window);
      const quality = this.since.window.measure(reliability, window);
      this.isConfirmed = measures.some((measure) => (quality?.[measure] ?? 0) >= (failure[measure] ?? Infinity));
    }
  }
}
