// Exponential back-off.

export interface BackOffRange {
  firstDelayMs: number;
  longestDelayMs: number;
}

/** Returns the first delay, doubled that many times, but no more than the longest. */
export function backOffMs({ firstDelayMs, longestDelayMs }: BackOffRange, doublings: number): number {
  return Math.min(longestDelayMs, firstDelayMs * 2 ** doublings);
}

interface BackOffOptions extends BackOffRange {
  /** After a run that lasts this long, the delay is the first one again. */
  steadyRunMs: number;
}

/** The delays between runs of something that keeps ending. Each short run doubles the delay. */
export class BackOff {
  private doublings = 0;

  constructor(private readonly options: BackOffOptions) {}

  /** Returns how long to wait after a run that lasted `ranMs`. */
  next(ranMs: number): number {
    if (ranMs >= this.options.steadyRunMs) this.doublings = 0;
    const delayMs = backOffMs(this.options, this.doublings);
    this.doublings++;
    return delayMs;
  }
}

/** The delays before a process is restarted. One that was killed waits less, as it is unlikely to have a fault. */
export class RestartDelays {
  private readonly ended: BackOff;
  private readonly killed: BackOff;

  constructor(firstDelayMs: number = 100) {
    this.ended = new BackOff({ firstDelayMs, longestDelayMs: 10_000, steadyRunMs: 10_000 });
    this.killed = new BackOff({ firstDelayMs, longestDelayMs: 10 * firstDelayMs, steadyRunMs: 10_000 });
  }

  next({ wasKilled }: { wasKilled: boolean }, ranMs: number): number {
    return (wasKilled ? this.killed : this.ended).next(ranMs);
  }
}
