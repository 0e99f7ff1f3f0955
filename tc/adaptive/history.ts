// The last seconds of a line's delay and load, and the figures that the controller reads from them.
import type { Direction } from "../tree.ts";

export interface DelaySample {
  sentMs: number;
  roundTripMs: number;
  /** How many probes before this one went unanswered. */
  lostBefore: number;
}

export interface ByteCounts extends Record<Direction, number> {
  atMs: number;
}

/** Both lists are oldest first. */
export interface History {
  delays: readonly DelaySample[];
  counts: readonly ByteCounts[];
}

const keptMs = 5000;
/** One late answer is jitter. A queue delays this many in a row. */
export const samplesPerLevel = 3;
/** Enough to judge a cut by, however rare the answers are. */
const leastKept = 2 * samplesPerLevel;

export function extended(history: History, delays: readonly DelaySample[], counts: ByteCounts): History {
  const all = [...history.delays, ...delays];
  const isKept = (atMs: number): boolean => atMs > counts.atMs - keptMs;
  // A device that was made again counts from 0.
  const isEarlier = ({ upload, download }: ByteCounts): boolean =>
    upload <= counts.upload && download <= counts.download;
  return {
    delays: all.filter(({ sentMs }, index) => isKept(sentMs) || index >= all.length - leastKept),
    counts: [...history.counts.filter((one) => isKept(one.atMs) && isEarlier(one)), counts],
  };
}

/** The lowest of the last `samplesPerLevel` round trips, if there are that many. */
export function latestLevelMs({ delays }: History): number | undefined {
  const times = delays.slice(-samplesPerLevel).map(({ roundTripMs }) => roundTripMs);
  return times.length === samplesPerLevel ? Math.min(...times) : undefined;
}

/** The lowest round trip of each run of `samplesPerLevel` samples, of those that were sent from `sinceMs` on. */
export function levelsSince({ delays }: History, sinceMs: number): number[] {
  const times = delays.filter(({ sentMs }) => sentMs >= sinceMs).map(({ roundTripMs }) => roundTripMs);
  return times.slice(samplesPerLevel - 1).map((_, index) => Math.min(...times.slice(index, index + samplesPerLevel)));
}

/** Whether a quarter or more of the probes since then were lost, as they are at a queue that overflows. */
export function isLossySince({ delays }: History, sinceMs: number): boolean {
  const answered = delays.filter(({ sentMs }) => sentMs >= sinceMs);
  const lost = answered.reduce((sum, { lostBefore }) => sum + lostBefore, 0);
  return lost >= 2 && 3 * lost >= answered.length;
}

/** The mean rate over the shortest span of the counts that covers these times, or over as much as they have of it. */
export function loadKbps({ counts }: History, direction: Direction, fromMs: number, toMs: number): number {
  const first = counts.findLast(({ atMs }) => atMs <= fromMs) ?? counts[0];
  const last = counts.find(({ atMs }) => atMs >= toMs) ?? counts.at(-1);
  if (!first || !last || last.atMs <= first.atMs) return 0;
  return (8 * (last[direction] - first[direction])) / (last.atMs - first.atMs);
}

/** By how many ms the round trip has lately grown in each ms. A rise of less than `noiseMs` counts as none. */
export function delaySlope({ delays }: History, noiseMs: number): number {
  const [first, last] = [delays.at(-2), delays.at(-1)];
  if (!first || !last || last.roundTripMs - first.roundTripMs < noiseMs) return 0;
  return (last.roundTripMs - first.roundTripMs) / Math.max(1, last.sentMs - first.sentMs);
}

/** How many probes were lately lost for each that was answered. Less than one counts as none. */
export function lostPerAnswer({ delays }: History): number {
  const lost = delays.slice(-samplesPerLevel).reduce((sum, { lostBefore }) => sum + lostBefore, 0);
  return lost < samplesPerLevel ? 0 : lost / samplesPerLevel;
}
