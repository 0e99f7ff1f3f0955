// Waking an idle process costs more than most of its periodic jobs do, as the processor's caches are cold by then. So
// those jobs run on multiples of their intervals, where they share a wake-up.

/** A timer may fire this much before its time. */
const earlyMs = 2;

/**
 * Returns when a job that ran at `lastMs` should run again. That is `intervalMs` later, or up to a quarter sooner until
 * its runs fall on `offsetMs` plus a multiple of the interval.
 */
export function nextBeatMs(lastMs: number, intervalMs: number, offsetMs: number = 0): number {
  const beatMs = offsetMs + (Math.floor((lastMs + earlyMs - offsetMs) / intervalMs) + 1) * intervalMs;
  return Math.max(beatMs, lastMs + 0.75 * intervalMs);
}

const secondMs = 1000;
const eachSecond = new Set<() => void>();
let timer: NodeJS.Timeout | undefined;

function awaitSecond(): void {
  const nowMs = performance.now();
  const ring = (): void => {
    timer = undefined;
    if (eachSecond.size > 0) awaitSecond();
    for (const job of eachSecond) job();
  };
  timer ??= setTimeout(ring, Math.ceil(nextBeatMs(nowMs, secondMs) - nowMs)).unref();
}

/** Runs the job once a second, until the returned function is called. It does not keep the process alive. */
export function everySecond(job: () => void): () => void {
  eachSecond.add(job);
  awaitSecond();
  return () => void eachSecond.delete(job);
}
