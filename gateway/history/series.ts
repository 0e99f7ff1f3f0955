import { figureNames, historyLimits, hourMs, minuteMs, subjectKey, type Figures, type Subject } from "./model.ts";
import { Ring } from "./ring.ts";

export const fineStepMs = 5000;
export const keptMinutes = historyLimits.seriesMs / minuteMs + 1;
/** With a margin, so that a query for the last hour finds a fine slot for its first step too. */
const fineSpanMs = hourMs + 2 * minuteMs;

/** One subject's figures. `fine` has the last hour of this process, and is not stored. */
export interface SubjectSeries {
  subject: Subject;
  fine: Ring;
  minutes: Ring;
}

/** How much of some stretch of time lies in one slot. */
export interface Piece {
  ring: "fine" | "minutes";
  slot: number;
  lengthMs: number;
}

/** Cuts a stretch of the timeline into slots. With `nowMs`, it takes fine slots where there are any. */
export function piecesOf(fromMs: number, toMs: number, nowMs: number = Infinity): Piece[] {
  const fineFromMs = Math.max(0, Math.ceil((nowMs - fineSpanMs) / minuteMs) * minuteMs);
  const pieces: Piece[] = [];
  for (let atMs = fromMs; atMs < toMs;) {
    const [ring, stepMs] = atMs >= fineFromMs ? (["fine", fineStepMs] as const) : (["minutes", minuteMs] as const);
    const slot = Math.floor(atMs / stepMs);
    const endMs = Math.min(toMs, (slot + 1) * stepMs);
    pieces.push({ ring, slot, lengthMs: endMs - atMs });
    atMs = endMs;
  }
  return pieces;
}

/** The mean of a figure over those of the pieces that have it, with three digits or two decimals. */
export function meanOf(series: SubjectSeries, name: keyof Figures, pieces: readonly Piece[]): number | undefined {
  const figure = figureNames.indexOf(name);
  let [sum, totalMs] = [0, 0];
  for (const { ring, slot, lengthMs } of pieces) {
    const value = series[ring].valueAt(slot, figure);
    if (value === undefined) continue;
    sum += value * lengthMs;
    totalMs += lengthMs;
  }
  if (totalMs === 0) return undefined;
  const mean = sum / totalMs;
  const scale = mean < 10 ? 100 : mean < 100 ? 10 : 1;
  return Math.round(mean * scale) / scale;
}

/** The series of all subjects. */
export class SeriesTable {
  private readonly byKey = new Map<string, SubjectSeries>();

  get all(): SubjectSeries[] {
    return [...this.byKey.values()];
  }

  find(subject: Subject): SubjectSeries | undefined {
    return this.byKey.get(subjectKey(subject));
  }

  /** Finds or makes a subject's series. A full table gives up the one that has gone unmeasured for longest. */
  open(subject: Subject): SubjectSeries {
    const known = this.find(subject);
    if (known) return known;
    if (this.byKey.size >= historyLimits.subjects) {
      const stalest = this.all.reduce((one, other) => (other.minutes.newest < one.minutes.newest ? other : one));
      this.byKey.delete(subjectKey(stalest.subject));
    }
    const fine = new Ring(fineStepMs, fineSpanMs / fineStepMs + 1);
    const series = { subject, fine, minutes: new Ring(minuteMs, keptMinutes) };
    this.byKey.set(subjectKey(subject), series);
    return series;
  }

  add(subject: Subject, figures: Figures, fromMs: number, toMs: number): void {
    const series = this.open(subject);
    series.subject = subject;
    series.fine.add(figures, fromMs, toMs);
    series.minutes.add(figures, fromMs, toMs);
  }

  /** Forgets the subjects that have not been measured for a day. */
  expire(nowMs: number): void {
    for (const [key, { minutes }] of this.byKey)
      if (minutes.newest < nowMs / minuteMs - keptMinutes) this.byKey.delete(key);
  }
}
