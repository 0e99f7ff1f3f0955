/** How long a removal from a file waits, in case the file is only being written. */
export const graceMs = 2000;

/** When a reading of the files was made, on the steady clock. */
export interface ReadingTime {
  /** What the reading lacks was still missing at this time. */
  readMs: number;
  /** What it is the first to lack has been missing since this time. */
  changedMs: number;
}

/** Times removals by key. A key that a reading does not ask about has come back, and its time starts anew. */
export class Grace {
  /** When the first of the removals that wait is due. Infinity if none waits. */
  dueMs = Infinity;
  private readonly sinceMs = new Map<string, number>();
  private readonly formerSinceMs: ReadonlyMap<string, number>;

  /** One for each reading. `former` is that of the reading before. */
  constructor(
    readonly time: ReadingTime,
    former?: Grace,
  ) {
    this.formerSinceMs = former?.sinceMs ?? new Map();
  }

  /** Whether this removal must still wait. */
  holds(key: string): boolean {
    const sinceMs = this.formerSinceMs.get(key) ?? this.time.changedMs;
    this.sinceMs.set(key, sinceMs);
    return this.holdsSince(sinceMs);
  }

  /** The same, for a caller that keeps the time itself. */
  holdsSince(sinceMs: number): boolean {
    const dueMs = sinceMs + graceMs;
    if (dueMs <= this.time.readMs) return false;
    this.dueMs = Math.min(this.dueMs, dueMs);
    return true;
  }

  /** Keeps the key's time running, if it was, through a reading that cannot tell. */
  carry(key: string): void {
    const sinceMs = this.formerSinceMs.get(key);
    if (sinceMs !== undefined) this.sinceMs.set(key, sinceMs);
  }
}
