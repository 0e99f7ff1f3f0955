// Lowers a line's rates when its delay has risen, and checks that this helps.
import type { Direction } from "../tree.ts";
import { delaySlope, isLossySince, levelsSince, lostPerAnswer } from "./history.ts";
import {
  fullUse,
  loadedDirections,
  loadShare,
  noiseMs,
  thresholdMs,
  type Draining,
  type LineLimits,
  type LineState,
  type Rates,
} from "./state.ts";

/** A cut is deep enough to drain the provider's queue in about this time, within these bounds. */
const drain = { ms: 700, deepest: 0.5, lightest: 0.88 } as const;
/** A queue that would take longer than this to drain gets a deeper cut. */
const slowestDrainMs = 2000;
/** Once the queue has drained, the rate is this share of what the line carried. */
const settledShare = 0.92;
/** A cut is judged after two round trips, within these bounds. */
const verdictMs = { least: 400, most: 1500 } as const;

/**
 * What the line carries now, as a share. What arrives is just that. What is sent may be more, and then the queue grows
 * by the excess, or drops it.
 */
function carriedShare(state: LineState, limits: LineLimits, direction: Direction, nowMs: number): number {
  const { history, rates } = state;
  const excess = direction === "upload" ? Math.max(delaySlope(history, thresholdMs(state)), lostPerAnswer(history)) : 0;
  return Math.min(rates[direction].share, loadShare(state, limits, direction, nowMs) / (1 + excess));
}

function withCut(state: LineState, limits: LineLimits, cut: readonly Direction[], nowMs: number): Rates {
  const depth = Math.max(drain.deepest, Math.min(drain.lightest, 1 - state.addedMs / drain.ms));
  const rates = { ...state.rates };
  for (const direction of cut) {
    const carried = carriedShare(state, limits, direction, nowMs);
    rates[direction] = { carried, share: Math.max(limits.leastShare, carried * depth) };
  }
  return rates;
}

/**
 * The directions that may have caused the queue, the likeliest first. One that uses much less of its rate than the
 * other, as with only acknowledgements, is not among them. The use before the delay rose counts too, since a line that
 * has slowed carries little.
 */
export function suspects(state: LineState, limits: LineLimits, nowMs: number): Direction[] {
  const use = (direction: Direction): number => {
    const loads = [nowMs, state.calmMs].map((atMs) => loadShare(state, limits, direction, atMs));
    return Math.min(1, Math.max(...loads) / state.rates[direction].share);
  };
  const loaded = loadedDirections(state, limits, nowMs);
  const most = Math.max(...loaded.map(use));
  return loaded
    .filter((direction) => use(direction) >= most / 2)
    .sort((one, other) => Number(other === state.culprit) - Number(one === state.culprit));
}

/** Cuts only the likeliest direction. If both were cut, a fall of the delay would not show which had the queue. */
export function beginCut(state: LineState, limits: LineLimits, nowMs: number): LineState {
  const all = suspects(state, limits, nowMs);
  const [cut, untried] = [all.slice(0, 1), all.slice(1)];
  const wasLossy = isLossySince(state.history, state.calmMs);
  const phase: Draining = {
    name: "draining",
    sinceMs: nowMs,
    suspects: all,
    cut,
    untried,
    before: state.rates,
    wasLossy,
  };
  return { ...state, phase, rates: withCut(state, limits, cut, nowMs) };
}

/** Whether the load has come near the cut rate. If not, as with a light load under the floor, the cut did nothing. */
function hasLimited(state: LineState, { sinceMs }: Draining, limits: LineLimits, direction: Direction): boolean {
  const { share, carried } = state.rates[direction];
  const isFull = ({ atMs }: { atMs: number }): boolean =>
    atMs >= sinceMs && loadShare(state, limits, direction, atMs) >= fullUse * share;
  return carried >= fullUse * share || state.history.counts.some(isFull);
}

function settled(state: LineState, phase: Draining, limits: LineLimits): Rates {
  const result = { ...state.rates };
  for (const direction of phase.cut) {
    const { share, carried } = state.rates[direction];
    result[direction] = hasLimited(state, phase, limits, direction)
      ? { carried, share: Math.max(share, carried * settledShare) }
      : phase.before[direction];
  }
  return result;
}

/** Returns to the steady phase. A cut that is under way settles, or is undone if it has limited nothing. */
export function endCut(state: LineState, limits: LineLimits): LineState {
  const { phase, rates } = state;
  return {
    ...state,
    phase: { name: "steady" },
    rates: phase.name === "draining" ? settled(state, phase, limits) : rates,
  };
}

/** Deepens a cut that drains the queue by only `fall` ms in each ms. That pace also shows what an upload's line carries. */
function hastened({ rates }: LineState, { cut }: Draining, { leastShare }: LineLimits, fall: number): Rates {
  const result = { ...rates };
  for (const direction of cut) {
    const { share, carried } = rates[direction];
    result[direction] = {
      carried: direction === "upload" && fall < 1 ? Math.min(carried, share / (1 - fall)) : carried,
      share: Math.max(leastShare, share * drain.deepest),
    };
  }
  return result;
}

/** The rates from before the cut. One that was lowered even then may be at its line's limit too, and stays a little under. */
function nearlyRestored({ cut, before }: Draining, { leastShare }: LineLimits): Rates {
  const result = { ...before };
  for (const direction of cut) {
    const { share, carried } = before[direction];
    if (share < 1) result[direction] = { carried, share: Math.max(leastShare, share * settledShare) };
  }
  return result;
}

/** The delay is no queue of ours, so it is the baseline from now on. */
export function acceptDelay(state: LineState, nowMs: number): LineState {
  const baselineMs = (state.baselineMs ?? 0) + state.addedMs;
  return { ...state, phase: { name: "steady" }, baselineMs, addedMs: 0, calmMs: nowMs };
}

/** The directions to cut while the queue still grows: the suspects, and after those any other that has a load. */
function deeperCuts(state: LineState, phase: Draining, limits: LineLimits, nowMs: number): Direction[] {
  const mayHelp = (direction: Direction): boolean => {
    const { share } = state.rates[direction];
    // A download's rate is below the line's if what arrives fills it. An upload's load shows no such thing.
    const isFilled = direction === "download" && loadShare(state, limits, direction, nowMs) > 0.9 * share;
    return share > limits.leastShare && !(isFilled && phase.cut.includes(direction));
  };
  const likely = phase.suspects.filter(mayHelp);
  return likely.length > 0 ? likely : loadedDirections(state, limits, nowMs).filter(mayHelp);
}

/** Ends the cut when the queue has gone. Otherwise it waits, tries the other direction, cuts deeper, or gives up. */
export function reviewCut(state: LineState, phase: Draining, limits: LineLimits, nowMs: number): LineState {
  const { history, addedMs, baselineMs = 0 } = state;
  const culprit = phase.cut.find((direction) => hasLimited(state, phase, limits, direction)) ?? state.culprit;
  if (addedMs < thresholdMs(state) / 2) return { ...endCut(state, limits), culprit };

  const levels = levelsSince(history, phase.sinceMs);
  const [firstMs, lastMs] = [levels[0], levels.at(-1)];
  const waitMs = Math.max(verdictMs.least, Math.min(verdictMs.most, 2 * (baselineMs + addedMs)));
  const waitedMs = (history.delays.at(-1)?.sentMs ?? 0) - phase.sinceMs;
  if (firstMs === undefined || lastMs === undefined || levels.length < 2 || waitedMs < waitMs) return state;

  const again = { ...phase, sinceMs: nowMs, wasLossy: isLossySince(history, phase.sinceMs) };
  const uncut = phase.suspects.filter((direction) => !phase.cut.includes(direction));
  const fallenMs = Math.max(...levels) - lastMs;
  if (fallenMs > noiseMs(state)) {
    // It helps, so it stays whatever follows. If the fall stops short, the other direction has a queue too.
    const isSlow = uncut.length === 0 && addedMs > slowestDrainMs * (fallenMs / waitedMs);
    const rates = isSlow ? hastened(state, phase, limits, fallenMs / waitedMs) : state.rates;
    return {
      ...state,
      rates,
      culprit,
      phase: { ...again, untried: uncut, before: settled({ ...state, rates }, phase, limits) },
    };
  }
  if (phase.untried.length > 0) {
    const rates = withCut({ ...state, rates: nearlyRestored(phase, limits) }, limits, phase.untried, nowMs);
    return { ...state, rates, phase: { ...again, cut: phase.untried, untried: [] } };
  }
  // A full queue that no longer overflows has a steady delay, and is still a queue.
  const isGrowing = lastMs > firstMs + noiseMs(state) || again.wasLossy || phase.wasLossy;
  // If neither direction's cut helps alone, each may hide the other's.
  const deeper = isGrowing ? deeperCuts(state, phase, limits, nowMs) : uncut;
  if (deeper.length > 0) {
    const cut = [...new Set([...phase.cut, ...deeper])];
    return { ...state, rates: withCut(state, limits, deeper, nowMs), phase: { ...again, cut } };
  }
  // A line that is slower than the floor keeps its queue. The floor is still the best rate for it.
  // `carried` is from the time of the cut, so the present load must bear it out.
  const wasSlower = phase.cut.some((direction) => state.rates[direction].carried < limits.leastShare);
  const isSlower = phase.cut.every((direction) => loadShare(state, limits, direction, nowMs) < 0.9 * limits.leastShare);
  if (isGrowing && wasSlower && isSlower) return { ...state, phase: again };
  return acceptDelay({ ...state, rates: phase.before }, nowMs);
}
