const firstDelayMs = 100;
const longestDelayMs = 10_000;
/** A run that lasts this long wipes the slate. */
const steadyRunMs = 10_000;

export class BackOff {
  private delayMs = 0;

  /** How long to wait after a run that lasted `ranMs`. */
  next(ranMs: number): number {
    this.delayMs =
      ranMs >= steadyRunMs ? firstDelayMs : Math.min(longestDelayMs, Math.max(firstDelayMs, this.delayMs * 2));
    return this.delayMs;
  }
}
