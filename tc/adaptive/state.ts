// The values of the controller that makes a line's rates follow the line. docs/lines.md describes its behaviour.
import { directions, type Direction } from "../tree.ts";
import { loadKbps, type History } from "./history.ts";

export interface LineLimits {
  /** Each direction's rate at the share 1. A direction without one is not shaped. */
  fullKbps: Partial<Record<Direction, number>>;
  leastShare: number;
}

export interface Rate {
  /** Of the full rate. */
  share: number;
  /** What the line carried when the rate was last cut, as a share. The rate rises slowly until it has passed that. */
  carried: number;
}

export type Rates = Record<Direction, Rate>;

/** The rates rise while the delay is low. */
export interface Steady {
  name: "steady";
}

/** The delay has jumped. That is a queue or a longer route, and the next moments may show which. */
export interface Doubting {
  name: "doubting";
  sinceMs: number;
}

/** Some rates have been cut, and the delay must now fall. If it does not, the cut is undone. */
export interface Draining {
  name: "draining";
  /** When the rates were last cut, or last judged. */
  sinceMs: number;
  /** The directions that were in use when the delay rose. */
  suspects: Direction[];
  cut: Direction[];
  /** The other suspect, which is cut if this does not help. */
  untried: Direction[];
  /** What the rates return to if the cut does not help. */
  before: Rates;
  /** Probes were being lost before `sinceMs`. */
  wasLossy: boolean;
}

export interface LineState {
  rates: Rates;
  phase: Steady | Doubting | Draining;
  history: History;
  /** The round trip with no queue. Undefined until there are enough samples. */
  baselineMs?: number;
  /** How much the round trip now exceeds it. */
  addedMs: number;
  /** The mean difference between successive round trips, while there is no queue. */
  jitterMs: number;
  /** When the last probe was sent that met no queue. */
  calmMs: number;
  /** When a rate that was in full use last rose. */
  raisedMs: number;
  /** The direction whose cut last helped. */
  culprit: Direction;
  /** When the delay was last known, or else when the line was first observed. */
  measuredMs?: number;
}

export const firstState: LineState = {
  rates: { upload: { share: 1, carried: 1 }, download: { share: 1, carried: 1 } },
  phase: { name: "steady" },
  history: { delays: [], counts: [] },
  addedMs: 0,
  jitterMs: 0,
  calmMs: -Infinity,
  raisedMs: -Infinity,
  culprit: "download",
};

/** Loads are means over this time. */
export const loadWindowMs = 250;
/** A lighter load is not the cause of a queue, unless the floor is about as low. */
const leastLoadShare = 0.03;

/** A rate is in full use if the load is this share of it. */
export const fullUse = 0.75;
const silenceMs = 5000;

/** Whether the delay has been unknown for so long that nothing speaks for a lowered rate any more. */
export function isSilent({ history, measuredMs = Infinity }: LineState): boolean {
  return (history.counts.at(-1)?.atMs ?? 0) - measuredMs > silenceMs;
}

/** The added delay that counts as a queue. */
export function thresholdMs({ jitterMs }: LineState): number {
  return 12 + 1.5 * jitterMs;
}

/** A smaller change of the delay means nothing. */
export function noiseMs({ jitterMs }: LineState): number {
  return 3 + jitterMs;
}

/** A direction's mean load up to `toMs`, as a share of its full rate. It is 0 if the direction is not shaped. */
export function loadShare(
  { history }: LineState,
  { fullKbps }: LineLimits,
  direction: Direction,
  toMs: number,
  windowMs: number = loadWindowMs,
): number {
  return loadKbps(history, direction, toMs - windowMs, toMs) / (fullKbps[direction] ?? Infinity);
}

export function loadedDirections(state: LineState, limits: LineLimits, nowMs: number): Direction[] {
  const least = Math.min(leastLoadShare, limits.leastShare / 2);
  return directions.filter((direction) => loadShare(state, limits, direction, nowMs) >= least);
}
