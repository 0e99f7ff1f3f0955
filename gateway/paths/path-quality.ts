import type { Thresholds } from "../../cnf/tracking/options.ts";
import type { ProbeCounts } from "../../cnf/tracking/probe-tally.ts";
import { QualityVerdict, QualityWindow, type Quality } from "../../cnf/tracking/quality.ts";
import type { Protocol } from "../slices/model.ts";

/** With fewer, a path that loses 1 % each way would reach the default threshold by chance. */
const windowProbes = 100;
const probesPerReview = 5;
/** A round trip this far above the path's own has waited in a queue. */
const queueingMs = 5;
/** A queue that overflows holds at least this many packets. */
const leastQueuePackets = 5;
const recentProbes = 8;

/** One path's loss, latency and jitter, and the verdict on them. */
export class PathQuality {
  private readonly window = new QualityWindow();
  private readonly verdict = new QualityVerdict();
  private measured: Quality | undefined;
  private probes = 0;
  private lostProbes = 0;
  private unloadedMs: number | undefined;
  private readonly recentMs: number[] = [];

  /** Why the path is poor, while it is. */
  get fault(): string | undefined {
    return this.verdict.fault;
  }

  get figures(): Quality | undefined {
    return (this.measured ??= this.window.measure(1, windowProbes));
  }

  get counts(): ProbeCounts {
    return { sent: this.probes, lost: this.lostProbes };
  }

  /** Undefined is a lost probe. */
  add(roundTripMs: number | undefined, thresholds: Thresholds): void {
    this.window.add([[roundTripMs]], windowProbes);
    this.measured = undefined;
    if (roundTripMs === undefined) this.lostProbes++;
    const figures = ++this.probes % probesPerReview === 0 && this.figures;
    if (figures) this.verdict.review(figures, thresholds, windowProbes / probesPerReview);
  }

  /** Learns the round trip that the path has with nothing queued. */
  observe(roundTripMs: number, smoothedMs: number, isHeavy: boolean): void {
    if (this.recentMs.push(roundTripMs) > recentProbes) this.recentMs.shift();
    this.unloadedMs = isHeavy ? Math.min(this.unloadedMs ?? smoothedMs, smoothedMs) : smoothedMs;
  }

  isQueueing(smoothedMs: number): boolean {
    return smoothedMs > (this.unloadedMs ?? smoothedMs) + queueingMs;
  }

  /**
   * Whether the latest probes met a queue that traffic at this rate could have filled. In a TCP tunnel each loss delays
   * some probes too, so there all of them must be late.
   */
  isQueueFull(packetsPerSecond: number, protocol: Protocol): boolean {
    const delayMs = protocol === "tcp" ? Math.min(...this.recentMs) : Math.max(...this.recentMs.slice(-2));
    const fullMs = Math.max(queueingMs, (1000 * leastQueuePackets) / packetsPerSecond);
    return delayMs > (this.unloadedMs ?? Infinity) + fullMs;
  }
}
