/** One figure of one line of a plot. */
export interface Point {
  label: string;
  value: number | undefined;
  /** A level to compare with, and no measurement. */
  limit?: "guarantee" | "ceiling";
}

export interface Trace extends Omit<Point, "value"> {
  values: (number | null)[];
}

const keptSeconds = 300;
/** Readings that are further apart have an outage or a sleeping tab between them, and no line may bridge that. */
export const gapSeconds = 4;

/** The last few minutes of some lines, which may come and go. */
export class History {
  private readings: { seconds: number; points: ReadonlyMap<string, Point> }[] = [];

  add(seconds: number, points: readonly Point[]): void {
    // The daemon's clock may be set back, and a plot needs its times in order.
    this.readings = this.readings.filter((old) => old.seconds < seconds && old.seconds > seconds - keptSeconds);
    const last = this.readings.at(-1);
    if (last && seconds - last.seconds > gapSeconds)
      this.readings.push({ seconds: last.seconds + 1, points: new Map() });
    this.readings.push({ seconds, points: new Map(points.map((point) => [point.label, point])) });
  }

  get seconds(): number[] {
    return this.readings.map(({ seconds }) => seconds);
  }

  /** Of the lines that the latest reading has. */
  get traces(): Trace[] {
    return [...(this.readings.at(-1)?.points.values() ?? [])].map(({ label, limit }) => ({
      label,
      limit,
      values: this.readings.map(({ points }) => points.get(label)?.value ?? null),
    }));
  }
}
