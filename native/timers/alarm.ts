/**
 * A one-shot timer that fires at the earliest time asked for since it last fired. Times are from `performance.now()`.
 */
export class Alarm {
  private dueMs = Infinity;
  private cancel = (): void => undefined;

  constructor(private readonly onRing: () => void) {}

  /**
   * Makes the timer fire at `dueMs` or earlier. If that time has passed, it fires after pending socket reads, so that
   * they share one call.
   */
  ringBy(dueMs: number): void {
    if (dueMs >= this.dueMs) return;
    if (this.dueMs < Infinity) this.cancel();
    this.dueMs = dueMs;
    const ring = (): void => {
      this.dueMs = Infinity;
      this.onRing();
    };
    const delayMs = Math.ceil(dueMs - performance.now());
    if (delayMs > 0) {
      const timer = setTimeout(ring, delayMs);
      this.cancel = () => clearTimeout(timer);
    } else {
      const immediate = setImmediate(ring);
      this.cancel = () => clearImmediate(immediate);
    }
  }

  stop(): void {
    this.cancel();
    this.dueMs = Infinity;
  }
}
