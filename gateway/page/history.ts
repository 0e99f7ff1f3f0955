/** One value of one line of a plot. */
export interface Point {
  label: string;
  value: number | undefined;
  /** Set if the line is a configured limit and not a measurement. */
  limit?: "guarantee" | "ceiling";
}

export interface Trace extends Omit<Point, "value"> {
  values: (number | null)[];
}

const keptSeconds = 300;
/** A longer gap between readings means an outage or a sleeping tab. The lines are broken there. */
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

  /** The values of each line that the latest reading has, with null where one is missing. */
  get traces(): Trace[] {
    return [...(this.readings.at(-1)?.points.values() ?? [])].map(({ label, limit }) => ({
      label,
      limit,
      values: this.readings.map(({ points }) => points.get(label)?.value ?? null),
    }));
  }
}
