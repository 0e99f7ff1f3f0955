import { RecentDelay } from "./recent-delay.ts";

const firstTimeoutMs = 1000;
const leastTimeoutMs = 150;
const mostTimeoutMs = 3000;

/** A smoothed round trip and the timeout that follows from it, after TCP's (RFC 6298). */
export class RoundTrip {
  smoothedMs: number | undefined;
  variationMs = 0;
  latest: { sentMs: number; roundTripMs: number } | undefined;
  /** For the status and the history. No verdict uses it. */
  readonly recent = new RecentDelay();

  record(sampleMs: number): void {
    this.latest = { sentMs: performance.now() - sampleMs, roundTripMs: sampleMs };
    this.recent.add(sampleMs, this.latest.sentMs + sampleMs);
    if (this.smoothedMs === undefined) {
      this.smoothedMs = sampleMs;
      this.variationMs = sampleMs / 2;
      return;
    }
    this.variationMs += (Math.abs(sampleMs - this.smoothedMs) - this.variationMs) / 4;
    this.smoothedMs += (sampleMs - this.smoothedMs) / 8;
  }

  get timeoutMs(): number {
    if (this.smoothedMs === undefined) return firstTimeoutMs;
    return Math.min(mostTimeoutMs, Math.max(leastTimeoutMs, 2 * this.smoothedMs + 4 * this.variationMs));
  }
}
