const mostSamples = 5;
/** A starting daemon or tunnel is busy, and handles many of its first probes late. */
const startingSamples = 16;
/** A sample counts if it is at most this much older than the latest, so slow probing does not add to the lag. */
const spanMs = 2500;

/** A round trip to show to people. Unlike a smoothed one, it follows a step within three probes. */
export class RecentDelay {
  private count = 0;
  private readonly timesMs: number[] = [];
  private readonly samplesMs: number[] = [];
  /** Undefined from each new sample until the next read. */
  private knownMs: number | undefined;

  /** The median of the latest samples, or at a start the least of them. */
  get valueMs(): number | undefined {
    return (this.knownMs ??= this.measure());
  }

  add(sampleMs: number, nowMs: number): void {
    const index = this.count++ % mostSamples;
    this.timesMs[index] = nowMs;
    this.samplesMs[index] = sampleMs;
    this.knownMs = undefined;
  }

  private measure(): number | undefined {
    const fromMs = Math.max(...this.timesMs) - spanMs;
    const sorted = this.samplesMs
      .filter((_, index) => (this.timesMs[index] ?? 0) >= fromMs)
      .sort((one, other) => one - other);
    return sorted[this.count <= startingSamples ? 0 : (sorted.length - 1) >> 1];
  }
}
