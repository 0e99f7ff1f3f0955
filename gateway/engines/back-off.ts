export interface Pace {
  firstDelayMs: number;
  longestDelayMs: number;
  /** A run that lasts this long wipes the slate. */
  steadyRunMs: number;
}

const restartPace: Pace = { firstDelayMs: 100, longestDelayMs: 10_000, steadyRunMs: 10_000 };

export class BackOff {
  private delayMs = 0;

  constructor(private readonly pace: Pace = restartPace) {}

  /** How long to wait after a run that lasted `ranMs`. */
  next(ranMs: number): number {
    const { firstDelayMs, longestDelayMs, steadyRunMs } = this.pace;
    this.delayMs =
      ranMs >= steadyRunMs ? firstDelayMs : Math.min(longestDelayMs, Math.max(firstDelayMs, this.delayMs * 2));
    return this.delayMs;
  }
}
