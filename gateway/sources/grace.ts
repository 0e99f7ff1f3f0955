/** The grace period: how long a removal from a file waits, in case the file is only half-written. */
export const graceMs = 2000;

/** The times of one reading of the files, on the monotonic clock. */
export interface ReadingTime {
  /** When the files were read. Whatever the reading lacks was still missing then. */
  readMs: number;
  /** When the files changed. The grace period of a removal that is new in this reading starts then. */
  changedMs: number;
}

/**
 * Times the grace period of each removal, by key, for one reading of the files. A key that the reading does not ask
 * about is taken to be back, so its next removal starts a new period.
 */
export class GracePeriod {
  /** When the first of the removals that wait is due. Infinity if none waits. */
  dueMs = Infinity;
  private readonly sinceMs = new Map<string, number>();
  private readonly previousSinceMs: ReadonlyMap<string, number>;

  /** `previous` is the instance of the reading before. */
  constructor(
    readonly time: ReadingTime,
    previous?: GracePeriod,
  ) {
    this.previousSinceMs = previous?.sinceMs ?? new Map();
  }

  /** Whether the removal with this key must still wait. Starts its period if it is new. */
  holds(key: string): boolean {
    const sinceMs = this.previousSinceMs.get(key) ?? this.time.changedMs;
    this.sinceMs.set(key, sinceMs);
    return this.holdsSince(sinceMs);
  }

  /** As `holds`, for a caller that records the start of the period itself. */
  holdsSince(sinceMs: number): boolean {
    const dueMs = sinceMs + graceMs;
    if (dueMs <= this.time.readMs) return false;
    this.dueMs = Math.min(this.dueMs, dueMs);
    return true;
  }

  /**
   * Keeps the key's period running, if it has one, when this reading cannot tell whether the removal is still there.
   */
  carry(key: string): void {
    const sinceMs = this.previousSinceMs.get(key);
    if (sinceMs !== undefined) this.sinceMs.set(key, sinceMs);
  }
}
