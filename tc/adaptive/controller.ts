// Makes a line's rates follow the line, by the rise of its delay under load. It is pure: `nextState` is all of it.
import { directions, type Direction } from "../tree.ts";
import { acceptDelay, beginCut, endCut, reviewCut, suspects } from "./cuts.ts";
import {
  extended,
  isLossySince,
  latestLevelMs,
  levelsSince,
  samplesPerLevel,
  type ByteCounts,
  type DelaySample,
} from "./history.ts";
import {
  fullUse,
  isSilent,
  loadedDirections,
  loadShare,
  loadWindowMs,
  noiseMs,
  thresholdMs,
  type Doubting,
  type LineLimits,
  type LineState,
} from "./state.ts";

export interface Observation {
  /** The WAN device's counters, now. */
  counts: ByteCounts;
  /** The answers that have come since the last observation. */
  delays: readonly DelaySample[];
}

/** Of the rate, each second: near what the line last carried, and at most once it has shown that it carries more. */
const rise = { slowest: 0.025, fastest: 0.3, slowUntil: 1.06 } as const;
/** A delay that rose within this time has jumped. One that took longer is a queue, as no route changes so. */
const jumpMs = 1000;
const doubtMs = 700;
/** Without answers this fresh, nothing is known of the queue. */
const freshMs = 1000;

function withSamples(former: LineState, { counts, delays }: Observation): LineState {
  const state = { ...former, history: extended(former.history, delays, counts) };
  const levelMs = latestLevelMs(state.history);
  if (delays.length === 0 || levelMs === undefined) return state;
  const baselineMs = Math.min(former.baselineMs ?? levelMs, levelMs);
  const addedMs = levelMs - baselineMs;
  const [before, last] = state.history.delays.slice(-2);
  if (!before || !last || addedMs > thresholdMs(former) / 2) return { ...state, baselineMs, addedMs };
  // One step in the delay is not jitter, so a large difference counts only in part.
  const differenceMs = Math.min(Math.abs(last.roundTripMs - before.roundTripMs), 2 * noiseMs(former));
  const jitterMs = former.jitterMs + (differenceMs - former.jitterMs) / 8;
  const isCalm = last.roundTripMs - baselineMs < thresholdMs(former) / 2;
  return { ...state, baselineMs, addedMs, jitterMs, calmMs: isCalm ? last.sentMs : former.calmMs };
}

function raised(state: LineState, limits: LineLimits, nowMs: number, elapsedMs: number): LineState {
  const next = { ...state, rates: { ...state.rates } };
  for (const direction of directions) {
    const { share, carried } = state.rates[direction];
    if (share === 1) continue;
    const isUsed = loadShare(state, limits, direction, nowMs) >= fullUse * share;
    const beyond = isUsed ? Math.max(0, share / Math.max(carried, limits.leastShare) - rise.slowUntil) : 0;
    const perSecond = Math.min(rise.fastest, rise.slowest + 1.5 * beyond);
    next.rates[direction] = { carried, share: Math.min(1, share * (1 + (perSecond * elapsedMs) / 1000)) };
    if (isUsed) next.raisedMs = nowMs;
  }
  return next;
}

/**
 * A queue moves with the load, and a line that slows carries less. So the route has changed if the delay stays where it
 * jumped to, while the load is as before or grows back.
 */
function reviewDoubt(state: LineState, { sinceMs }: Doubting, limits: LineLimits, nowMs: number): LineState {
  const { history, calmMs } = state;
  if (state.addedMs < thresholdMs(state)) return { ...state, phase: { name: "steady" } };
  // The loads must be from after the jump.
  if (nowMs - sinceMs < loadWindowMs) return state;
  const firstHighMs = history.delays.find(({ sentMs }) => sentMs > calmMs)?.sentMs ?? calmMs;
  const levels = levelsSince(history, firstHighMs + 1);
  const hasMoved = Math.max(...levels) - Math.min(...levels) > thresholdMs(state) / 2 + noiseMs(state);
  if (hasMoved || isLossySince(history, firstHighMs)) return beginCut(state, limits, nowMs);
  if (nowMs - sinceMs < doubtMs || levels.length < samplesPerLevel) return state;

  const isUnhindered = (direction: Direction): boolean => {
    const load = (toMs: number): number => loadShare(state, limits, direction, toMs, doubtMs / 2);
    return Math.abs(load(nowMs) / load(calmMs) - 1) < 0.1 || load(nowMs) > 1.05 * load(nowMs - doubtMs / 2);
  };
  return suspects(state, limits, nowMs).every(isUnhindered)
    ? acceptDelay(state, nowMs)
    : beginCut(state, limits, nowMs);
}

/** Returns the state after one more observation. `rates` in it are what the line should be shaped to. */
export function nextState(former: LineState, observation: Observation, limits: LineLimits): LineState {
  const nowMs = observation.counts.atMs;
  const elapsedMs = Math.min(freshMs, nowMs - (former.history.counts.at(-1)?.atMs ?? nowMs));
  const sampled = withSamples(former, observation);
  const { phase, history, baselineMs, addedMs, calmMs, raisedMs } = sampled;
  const last = history.delays.at(-1);
  const isFresh = baselineMs !== undefined && last !== undefined && nowMs - last.sentMs - last.roundTripMs < freshMs;
  const state = { ...sampled, measuredMs: isFresh ? nowMs : (former.measuredMs ?? nowMs) };
  if (baselineMs === undefined) return isSilent(state) ? raised(state, limits, nowMs, elapsedMs) : state;
  if (isSilent(state)) return raised(acceptDelay(endCut(state, limits), nowMs), limits, nowMs, elapsedMs);

  const loaded = loadedDirections(state, limits, nowMs);
  if (loaded.length === 0) {
    // A queue outlasts its load by up to its own length, and so do the answers that passed it.
    const oldestMs = history.delays.at(-samplesPerLevel)?.sentMs ?? nowMs;
    const wasIdle = loadedDirections(state, limits, oldestMs - addedMs).length === 0;
    const steady = endCut(state, limits);
    return raised(wasIdle ? acceptDelay(steady, nowMs) : steady, limits, nowMs, elapsedMs);
  }
  if (!isFresh) return state;
  if (phase.name === "draining") return reviewCut(state, phase, limits, nowMs);
  if (phase.name === "doubting") return reviewDoubt(state, phase, limits, nowMs);
  // A rate that has just risen is the likely cause of any delay, so less proof is needed.
  const isRising = nowMs - raisedMs < jumpMs;
  if (addedMs < thresholdMs(state) * (isRising ? 0.7 : 1)) return raised(state, limits, nowMs, elapsedMs);
  const hasJumped = !isRising && last.sentMs - calmMs < jumpMs;
  return hasJumped ? { ...state, phase: { name: "doubting", sinceMs: nowMs } } : beginCut(state, limits, nowMs);
}

/** How closely the line must be watched: not at all, for a first sign of a queue, or while the rates are in play. */
export function attentionOf(state: LineState, limits: LineLimits): "idle" | "loaded" | "adjusting" {
  const { history, phase, rates, calmMs, baselineMs } = state;
  const nowMs = history.counts.at(-1)?.atMs ?? 0;
  const loaded = loadedDirections(state, limits, nowMs);
  if (loaded.length === 0) return "idle";
  if (isSilent(state)) return "loaded";
  const last = history.delays.at(-1);
  const isLate =
    !last || baselineMs === undefined || (last.sentMs > calmMs && last.roundTripMs - baselineMs > thresholdMs(state));
  return phase.name !== "steady" || isLate || loaded.some((one) => rates[one].share < 1) ? "adjusting" : "loaded";
}

/** The pause between observations. Each sends a probe, unless the line is idle. */
export function pauseMs(attention: ReturnType<typeof attentionOf>, areProbesCostly: boolean): number {
  return (areProbesCostly ? { idle: 500, loaded: 400, adjusting: 125 } : { idle: 500, loaded: 200, adjusting: 50 })[
    attention
  ];
}
