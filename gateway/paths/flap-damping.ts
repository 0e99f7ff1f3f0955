/** A fault within this long of the end of the last is a relapse. */
const memoryMs = 3_600_000;

/**
 * Damps a fault that keeps coming back. `factor` doubles with each relapse, and is 1 again for a fault that is none.
 */
export class FlapDamping {
  factor = 1;
  private endedMs = -Infinity;

  constructor(private readonly mostFactor: number) {}

  onFault(nowMs: number): void {
    this.factor = nowMs - this.endedMs < memoryMs ? Math.min(this.mostFactor, 2 * this.factor) : 1;
  }

  onRecovery(nowMs: number): void {
    this.endedMs = nowMs;
  }
}
