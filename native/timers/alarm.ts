/** Rings once, at the earliest time that has been asked for since it last rang. Times are by `performance.now()`. */
export class Alarm {
  private dueMs = Infinity;
  private cancel = (): void => undefined;

  constructor(private readonly onRing: () => void) {}

  /** A time that has passed means once all that waits on sockets has been read, so that it shares one ring. */
  ringBy(dueMs: number): void {
    if (dueMs >= this.dueMs) return;
    this.stop();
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
