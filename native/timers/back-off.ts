interface Pace {
  firstDelayMs: number;
  longestDelayMs: number;
  /** A run that lasts this long wipes the slate. */
  steadyRunMs: number;
}

export class BackOff {
  private delayMs = 0;

  constructor(private readonly pace: Pace) {}

  /** How long to wait after a run that lasted `ranMs`. */
  next(ranMs: number): number {
    const { firstDelayMs, longestDelayMs, steadyRunMs } = this.pace;
    this.delayMs =
      ranMs >= steadyRunMs ? firstDelayMs : Math.min(longestDelayMs, Math.max(firstDelayMs, this.delayMs * 2));
    return this.delayMs;
  }
}

/** A process that ends by itself will likely do so again. One that was killed has nothing wrong with it. */
export class RestartDelays {
  private readonly ended = new BackOff({ firstDelayMs: 100, longestDelayMs: 10_000, steadyRunMs: 10_000 });
  private readonly killed = new BackOff({ firstDelayMs: 100, longestDelayMs: 1000, steadyRunMs: 10_000 });

  next({ wasKilled }: { wasKilled: boolean }, ranMs: number): number {
    return (wasKilled ? this.killed : this.ended).next(ranMs);
  }
}
