import type { Thresholds } from "../../cnf/tracking/options.ts";
import { Judge, QualityWindow, type Quality } from "../../cnf/tracking/quality.ts";

/** With fewer, a path that loses 1 % each way would reach the default threshold by chance. */
const windowProbes = 100;
const probesPerReview = 5;
/** A round trip this far above the path's own has waited in a queue. */
const queueingMs = 5;

/** One path's loss, latency and jitter, and the verdict on them. */
export class PathQuality {
  private readonly window = new QualityWindow();
  private readonly judge = new Judge();
  private measured: Quality | undefined;
  private probes = 0;
  private unloadedMs: number | undefined;

  /** Why the path is poor, while it is. */
  get fault(): string | undefined {
    return this.judge.fault;
  }

  get figures(): Quality | undefined {
    return (this.measured ??= this.window.measure(1, windowProbes));
  }

  /** Undefined is a lost probe. */
  add(roundTripMs: number | undefined, thresholds: Thresholds): void {
    this.window.add([[roundTripMs]], windowProbes);
    this.measured = undefined;
    const figures = ++this.probes % probesPerReview === 0 && this.figures;
    if (figures) this.judge.review(figures, thresholds, windowProbes / probesPerReview);
  }

  /** Learns the round trip that the path has with nothing queued. */
  observe(smoothedMs: number, isHeavy: boolean): void {
    this.unloadedMs = isHeavy ? Math.min(this.unloadedMs ?? smoothedMs, smoothedMs) : smoothedMs;
  }

  isQueueing(smoothedMs: number): boolean {
    return smoothedMs > (this.unloadedMs ?? smoothedMs) + queueingMs;
  }
}
