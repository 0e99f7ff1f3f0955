/** A call costs at least this, so the budget also bounds their number. */
const leastCallBytes = 16 * 1024;
const burstBytes = 4 * 1024 * 1024;
const bytesPerMs = 128;

/** A token bucket for one gateway's calls in one direction. */
export class Budget {
  /** When all that has been spent will have been earned back. */
  private evenAtMs = -Infinity;

  /** `scale` multiplies the burst and the rate. */
  constructor(private readonly scale: number = 1) {}

  /** Returns how long the next call must wait, which is 0 while there is budget left. */
  waitMs(nowMs: number): number {
    return Math.max(0, this.evenAtMs - nowMs - burstBytes / bytesPerMs);
  }

  spend(bytes: number, nowMs: number): void {
    this.evenAtMs = Math.max(this.evenAtMs, nowMs) + Math.max(bytes, leastCallBytes) / bytesPerMs / this.scale;
  }
}
