import { RoundTrip } from "../../cnf/tracking/round-trip.ts";
import type { PathOptions } from "../settings/paths.ts";

/** Of probes that were due and did not come. Time alone is no proof, as this process may not have been running. */
const leastMissed = 5;
const doubtMs = 100;
const answersToRise = 2;
/** For a path that delivers and takes nothing. Only a peer that cannot say so needs this. */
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

  ask(probe: Probe): void {
    if (this.awaited.push(probe) > mostAwaited) this.awaited.splice(1, 1)[0]?.cancel();
  }

  hear(atMs: number): void {
    this.heardMs = Math.max(this.heardMs, atMs);
  }

  /** Returns how many probes before this one were lost, as a tunnel keeps their order. A long run is an outage, not loss. */
  answer(probe: Probe, nowMs: number): number {
    const passed = this.awaited.splice(0, this.awaited.indexOf(probe) + 1).slice(0, -1);
    for (const lost of passed) lost.cancel();
    this.roundTrip.record(nowMs - probe.sentMs);
    this.heardMs = nowMs;
    if (this.upSinceMs !== undefined) return passed.length < leastMissed ? passed.length : 0;
    if (++this.answers >= answersToRise) [this.upSinceMs, this.trustedFromMs] = [nowMs, nowMs + this.waitMs];
    return 0;
  }

  /** It has been heard since it went down, and the next answers will tell. */
  isStirring(nowMs: number): boolean {
    return this.upSinceMs === undefined && nowMs - this.heardMs < doubtMs + this.roundTripMs;
  }

  isReturning(nowMs: number): boolean {
    return nowMs < this.trustedFromMs;
  }

  /** An answer is overdue. */
  isOwed(nowMs: number): boolean {
    return nowMs - this.dueMs(this.awaited[0]) >= doubtMs;
  }

  /** An answer is overdue, and nothing else has come either. */
  isInDoubt(nowMs: number): boolean {
    return this.isOwed(nowMs) && nowMs - this.heardMs >= doubtMs;
  }

  /** `isExcused`: something else accounts for missing answers. */
  hasFailed(nowMs: number, { silenceMs, probeIntervalMs }: PathOptions, isExcused: () => boolean): boolean {
    if (this.upSinceMs === undefined || !this.isOwed(nowMs)) return false;
    const overdue = this.awaited.map((probe) => this.dueMs(probe)).filter((dueMs) => dueMs < nowMs);
    const missed = overdue.filter((dueMs) => dueMs > this.heardMs - probeIntervalMs);
    const quietSinceMs = Math.max(this.heardMs, (missed[0] ?? nowMs) - probeIntervalMs);
    const isSilent =
      missed.length >= Math.min(leastMissed, silenceMs / probeIntervalMs - 1) &&
      nowMs - quietSinceMs >= silenceMs + 2 * this.roundTrip.variationMs;
    return isSilent || (overdue.length >= Math.min(mostAwaited / 2, unansweredMs / probeIntervalMs) && !isExcused());
  }

  /** `isFault` is false for a tunnel that was ended in good order, which counts as no flap. */
  fall(nowMs: number, { returnAfterMs }: PathOptions, isFault: boolean): void {
    if (this.upSinceMs !== undefined) {
      const isFlap = isFault && nowMs - this.trustedFromMs < steadyMs;
      this.waitMs = Math.max(returnAfterMs, isFlap ? Math.min(longestWaitMs, 2 * this.waitMs) : 0);
    }
    this.upSinceMs = undefined;
    this.forget();
  }

  /** The path takes another way, whose round trip is only roughly known. */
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
