import { RoundTrip } from "../../cnf/tracking/round-trip.ts";
import type { PathOptions } from "../settings/paths.ts";

/** A silence counts only if this many answers were due in it. Time alone is no proof: this process may have stalled. */
const leastMissed = 5;
const doubtMs = 100;
const answersToRise = 2;
/**
 * A path that delivers traffic and answers no probe is down after this long. A slicegate peer would report it sooner.
 */
const unansweredMs = 3000;
const mostAwaited = 100;
/** A failure within this long of a return is a flap. */
const steadyMs = 60_000;
export const longestWaitMs = 60_000;

export interface Probe {
  sentMs: number;
  cancel(): void;
}

/**
 * Whether one path works. It is down when nothing at all arrives while we are asking: counting missed answers would
 * take a full queue or a step in delay for a failure.
 */
export class Liveness {
  /** Undefined while it is down. */
  upSinceMs: number | undefined;
  heardMs = 0;
  roundTrip = new RoundTrip();
  /** Stands in for the round trip until that is measured. */
  private assumedMs = 0;
  private awaited: Probe[] = [];
  private answers = 0;
  private waitMs = 0;
  private trustedFromMs = 0;

  get roundTripMs(): number {
    return this.roundTrip.smoothedMs ?? this.assumedMs;
  }

  /** Notes a probe that has been sent. Of too many, the oldest stays, as it says since when answers are overdue. */
  expect(probe: Probe): void {
    if (this.awaited.push(probe) > mostAwaited) this.awaited.splice(1, 1)[0]?.cancel();
  }

  hear(atMs: number): void {
    this.heardMs = Math.max(this.heardMs, atMs);
  }

  /**
   * Takes in a probe's answer, and returns how many probes were lost before it. A tunnel keeps packets in order, so all
   * earlier ones that are unanswered are lost. A long run of them is an outage, and counts as no loss.
   */
  answer(probe: Probe, nowMs: number): number {
    const passed = this.awaited.splice(0, this.awaited.indexOf(probe) + 1).slice(0, -1);
    for (const lost of passed) lost.cancel();
    this.roundTrip.record(nowMs - probe.sentMs);
    this.heardMs = nowMs;
    if (this.upSinceMs !== undefined) return passed.length < leastMissed ? passed.length : 0;
    this.answers++;
    if (this.answers >= answersToRise) {
      this.upSinceMs = nowMs;
      this.trustedFromMs = nowMs + this.waitMs;
    }
    return 0;
  }

  /** It has been heard since it went down, and the next answers will tell. */
  isHeardWhileDown(nowMs: number): boolean {
    return this.upSinceMs === undefined && nowMs - this.heardMs < doubtMs + this.roundTripMs;
  }

  /** It has not yet worked for long enough, since it failed or moved, for traffic to return. */
  isReturning(nowMs: number): boolean {
    return nowMs < this.trustedFromMs;
  }

  isAnswerOverdue(nowMs: number): boolean {
    return nowMs - this.dueMs(this.awaited[0]) >= doubtMs;
  }

  /** An answer is overdue, and nothing else has come either. */
  isInDoubt(nowMs: number): boolean {
    return this.isAnswerOverdue(nowMs) && nowMs - this.heardMs >= doubtMs;
  }

  /**
   * Whether a path that is up must go down: it has been silent for `silenceMs`, or it delivers packets and has long
   * answered no probe. `isExcused` is asked only in the second case, and says if something else explains that.
   */
  hasFailed(nowMs: number, { silenceMs, probeIntervalMs }: PathOptions, isExcused: () => boolean): boolean {
    if (this.upSinceMs === undefined || !this.isAnswerOverdue(nowMs)) return false;
    const overdue = this.awaited.map((probe) => this.dueMs(probe)).filter((dueMs) => dueMs < nowMs);
    const missed = overdue.filter((dueMs) => dueMs > this.heardMs - probeIntervalMs);
    const quietSinceMs = Math.max(this.heardMs, (missed[0] ?? nowMs) - probeIntervalMs);
    const isSilent =
      missed.length >= Math.min(leastMissed, silenceMs / probeIntervalMs - 1) &&
      nowMs - quietSinceMs >= silenceMs + 2 * this.roundTrip.variationMs;
    return isSilent || (overdue.length >= Math.min(mostAwaited / 2, unansweredMs / probeIntervalMs) && !isExcused());
  }

  /**
   * Each flap doubles the wait before traffic returns. `isFault` is false for a tunnel that was ended in good order.
   */
  markDown(nowMs: number, { returnAfterMs }: PathOptions, isFault: boolean): void {
    if (this.upSinceMs !== undefined) {
      const isFlap = isFault && nowMs - this.trustedFromMs < steadyMs;
      this.waitMs = Math.max(returnAfterMs, isFlap ? Math.min(longestWaitMs, 2 * this.waitMs) : 0);
    }
    this.upSinceMs = undefined;
    this.forget();
  }

  /** Its failures so far were no fault of the line, so they no longer lengthen the wait. */
  forgetFlaps(nowMs: number, { returnAfterMs }: PathOptions): void {
    this.waitMs = Math.min(this.waitMs, returnAfterMs);
    this.trustedFromMs = Math.min(this.trustedFromMs, nowMs + returnAfterMs);
  }

  /** The path takes another underlay, whose round trip is only roughly known. */
  move(nowMs: number, { returnAfterMs }: PathOptions, wanRoundTripMs: number): void {
    this.assumedMs = Math.max(this.roundTripMs, wanRoundTripMs);
    this.roundTrip = new RoundTrip();
    if (this.upSinceMs !== undefined) this.trustedFromMs = Math.max(this.trustedFromMs, nowMs + returnAfterMs);
    this.forget();
  }

  private dueMs(probe: Probe | undefined): number {
    return (probe?.sentMs ?? Infinity) + this.roundTripMs;
  }

  private forget(): void {
    for (const probe of this.awaited.splice(0)) probe.cancel();
    this.answers = 0;
  }
}
