import { backOffMs } from "../../native/timers/back-off.ts";

/** A failure within this long of a return is a flap. */
const steadyMs = 60_000;
export const longestHoldMs = 60_000;

/** Keeps traffic off a link that has failed again soon after its return, for twice as long with each flap. */
export class Damping {
  /** Failures in a row that came soon after a return. */
  flaps = 0;
  /** How long the link must work before traffic returns. */
  holdMs = 0;
  private hasFailed = false;
  private returnedMs = -Infinity;

  constructor(private works: boolean) {}

  /** When the present hold ends, or the last one did. */
  get heldUntilMs(): number {
    return this.returnedMs + this.holdMs;
  }

  isHeld(nowMs: number): boolean {
    return this.works && nowMs < this.heldUntilMs;
  }

  /** A `firstHoldMs` of 0 holds nothing. */
  observe(works: boolean, nowMs: number, firstHoldMs: number): void {
    if (works === this.works) return;
    this.works = works;
    if (works) {
      this.returnedMs = nowMs;
      return;
    }
    const isFlap = this.hasFailed && firstHoldMs > 0 && nowMs - this.heldUntilMs < steadyMs;
    this.hasFailed = true;
    this.flaps = isFlap ? this.flaps + 1 : 0;
    this.holdMs = isFlap ? backOffMs({ firstDelayMs: firstHoldMs, longestDelayMs: longestHoldMs }, this.flaps - 1) : 0;
  }
}
