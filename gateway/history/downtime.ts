import { minuteMs, subjectKey, type Subject } from "./model.ts";
import { fineStepMs, type Piece } from "./series.ts";

/** No outage is noticed longer than this after it began. */
const keptMs = 10 * minuteMs;

/** The recent fine slots in which each link was down. Their loss belongs to that outage, and not before the next. */
export class Downtime {
  private readonly slots = new Map<string, Set<number>>();
  /** The links that have been down since their last sample, or at it. */
  private readonly failed = new Set<string>();

  /** A link may be back before its next sample, which then counts the probes that it has lost. */
  onFailure(subject: Subject): void {
    this.failed.add(subjectKey(subject));
  }

  onSample(subject: Subject, isDown: boolean, fromMs: number, toMs: number): void {
    const key = subjectKey(subject);
    if (!this.failed.delete(key) && !isDown) return;
    if (isDown) this.failed.add(key);
    const slots = this.slots.get(key) ?? new Set();
    this.slots.set(key, slots);
    for (let slot = Math.floor(fromMs / fineStepMs); slot * fineStepMs < toMs; slot++) slots.add(slot);
  }

  /** Those of these fine pieces in which the link was up throughout. */
  without(subject: Subject, pieces: readonly Piece[]): Piece[] {
    const slots = this.slots.get(subjectKey(subject));
    return pieces.filter(({ slot }) => !slots?.has(slot));
  }

  expire(nowMs: number): void {
    for (const [key, slots] of this.slots) {
      for (const slot of slots) if (slot * fineStepMs < nowMs - keptMs) slots.delete(slot);
      if (slots.size > 0) continue;
      this.slots.delete(key);
      this.failed.delete(key);
    }
  }
}
