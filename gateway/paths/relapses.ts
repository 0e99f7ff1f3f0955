/** A fault within this long of the end of the last is a relapse. */
const memoryMs = 3_600_000;

/** Damps a fault that keeps coming back: `factor` doubles with each relapse. */
export class Relapses {
  factor = 1;
  private endedMs = -Infinity;

  constructor(private readonly mostFactor: number) {}

  begin(nowMs: number): void {
    this.factor = nowMs - this.endedMs < memoryMs ? Math.min(this.mostFactor, 2 * this.factor) : 1;
  }

  end(nowMs: number): void {
    this.endedMs = nowMs;
  }
}
