import { historyLimits } from "./model.ts";

export const runEndings = ["stopped", "vanished", "stalled"] as const;

/** A stretch of the timeline in which the daemon ran. */
export interface Run {
  startMs: number;
  endMs: number;
  /** The Unix time of the timeline's zero, by the last that the run knew of the wall clock. */
  epochMs: number;
  /** `vanished` until it ends in a known way. */
  ending: (typeof runEndings)[number];
}

/** A smaller change of the wall clock is not followed, so that dates stay the same from one answer to the next. */
const leastStepMs = 500;

/**
 * The history's time. This process's monotonic clock is the timeline from 0 on, and earlier runs lie before 0, end to
 * end. So ages and limits count running time, and no wall clock, however wrong, can expire or reorder anything. A step
 * of the wall clock is taken as a correction, and moves the dates of this process's runs alone.
 */
export class Timeline {
  /** Oldest first. */
  runs: Run[];
  current: Run;

  constructor(nowMs: number, wallMs: number) {
    this.current = { startMs: nowMs, endMs: nowMs, epochMs: wallMs - nowMs, ending: "vanished" };
    this.runs = [this.current];
  }

  /** Nothing older is kept. */
  get startMs(): number {
    return Math.max((this.runs[0] ?? this.current).startMs, this.current.endMs - historyLimits.outagesMs);
  }

  advance(nowMs: number, wallMs: number): void {
    this.current.endMs = nowMs;
    if (Math.abs(wallMs - nowMs - this.current.epochMs) < leastStepMs) return;
    for (const run of this.runs) if (run.startMs >= 0) run.epochMs = wallMs - nowMs;
  }

  /** The process has not run from `sinceMs` until now. */
  resume(sinceMs: number, nowMs: number): void {
    Object.assign(this.current, { endMs: sinceMs, ending: "stalled" });
    this.current = { startMs: nowMs, endMs: nowMs, epochMs: this.current.epochMs, ending: "vanished" };
    this.keep([...this.runs, this.current]);
  }

  restore(earlier: readonly Run[]): void {
    this.keep([...earlier, ...this.runs]);
  }

  /** The runs with their epochs moved as far as it takes to put them in order. The current run's stays. */
  dated(): Run[] {
    const runs = this.runs.map((run) => ({ ...run }));
    runs.slice(0, -1).forEach((run, index) => {
      const previous = runs[index - 1];
      if (previous) run.epochMs = Math.max(run.epochMs, previous.epochMs + previous.endMs - run.startMs);
    });
    runs.reduceRight((next, run) => {
      run.epochMs = Math.min(run.epochMs, next.epochMs + next.startMs - run.endMs);
      return run;
    });
    return runs;
  }

  private keep(runs: readonly Run[]): void {
    const fromMs = this.current.endMs - historyLimits.outagesMs;
    this.runs = runs.filter(({ endMs }) => endMs >= fromMs).slice(-historyLimits.runs);
  }
}

/** The Unix time of a point on the timeline. `runs` are the result of `dated`. */
export function wallMsOf(runs: readonly Run[], atMs: number): number {
  const run = runs.findLast(({ startMs }) => startMs <= atMs) ?? runs[0];
  return run ? Math.round(run.epochMs + Math.min(Math.max(atMs, run.startMs), run.endMs)) : 0;
}
