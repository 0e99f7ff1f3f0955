import type { Problem } from "../../native/errors/problem.ts";
import { backOffMs } from "../../native/timers/back-off.ts";
import { TimeSlice } from "../../native/timers/time-slice.ts";
import { ApiError } from "./api.ts";

/** Half of the client's writes, so that the gateways' reports never wait behind a thousand services. */
const workers = 4;
const retries = { firstDelayMs: 200, longestDelayMs: 30_000 } as const;
/** After a job that wrote, its key rests. The rest grows while it keeps writing, as when another program undoes it. */
const rests = { firstDelayMs: 50, longestDelayMs: 2000 } as const;
const forgetAfterMs = 5000;
/** The watch shows what these mean, or another watch reports them. */
const unreportedStatuses = [0, 401, 404, 409, 410, 429];

export interface JobResult {
  hasWritten: boolean;
  /** What stands in the way. The job is tried again now and then. */
  problems: Problem[];
}

interface Rest {
  timer?: NodeJS.Timeout;
  isWanted: boolean;
  isResting: boolean;
  runs: number;
}

/**
 * Brings objects up to date one key at a time, like a Kubernetes controller's work queue. A job reads what is wanted
 * and what the watches have, and writes the difference. One key's jobs never overlap.
 */
export class WorkQueue {
  private readonly waiting = new Set<string>();
  private readonly rests = new Map<string, Rest>();
  private readonly faults = new Map<string, Problem[]>();
  private readonly jobs = new Set<Promise<void>>();
  private running = 0;
  private isStopped = false;
  private isPaused = false;

  constructor(
    private readonly job: (key: string) => Promise<JobResult>,
    private readonly describe: (key: string, error: ApiError) => Problem,
    private readonly onProblems: () => void,
  ) {}

  get problems(): Problem[] {
    return this.isPaused ? [] : [...this.faults.values()].flat();
  }

  hasProblems(key: string): boolean {
    return this.faults.has(key);
  }

  add(key: string): void {
    if (this.isPaused) return;
    const rest = this.rests.get(key);
    if (rest?.isResting) rest.isWanted = true;
    else this.waiting.add(key);
    if (this.running < workers && this.waiting.size > 0) void this.work();
  }

  /** A paused queue forgets its keys and takes none. The caller adds them all again when it goes on. */
  setPaused(isPaused: boolean): void {
    this.isPaused = isPaused;
    this.waiting.clear();
    this.faults.clear();
    for (const [key, rest] of this.rests) {
      rest.runs = 0;
      // A rest with no timer is that of a job that still runs.
      if (!rest.timer) continue;
      clearTimeout(rest.timer);
      this.rests.delete(key);
    }
  }

  /** Starts no more jobs. */
  stop(): void {
    this.isStopped = true;
    for (const { timer } of this.rests.values()) clearTimeout(timer);
  }

  /** Resolves when the jobs that now run have ended. */
  async settled(): Promise<void> {
    await Promise.allSettled(this.jobs);
  }

  private async work(): Promise<void> {
    const time = new TimeSlice();
    this.running++;
    // The caller may be in the middle of changing what the job reads.
    await new Promise(setImmediate);
    for (const key of this.waiting) {
      if (this.isStopped) break;
      this.waiting.delete(key);
      const job = this.runOne(key);
      this.jobs.add(job);
      await job;
      this.jobs.delete(job);
      await time.pause();
    }
    this.running--;
  }

  private async runOne(key: string): Promise<void> {
    const rest = this.rests.get(key) ?? { isWanted: false, isResting: true, runs: 0 };
    clearTimeout(rest.timer);
    this.rests.set(key, Object.assign(rest, { timer: undefined, isWanted: false, isResting: true }));
    let result: JobResult | undefined;
    let problems: Problem[];
    try {
      result = await this.job(key);
      problems = result.problems;
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      const isLasting = [404, 409].includes(error.status) && rest.runs >= 4;
      problems = unreportedStatuses.includes(error.status) && !isLasting ? [] : [this.describe(key, error)];
    }
    if (problems.length > 0 || this.faults.has(key)) this.onProblems();
    if (problems.length > 0) this.faults.set(key, problems);
    else this.faults.delete(key);
    if (this.isStopped) return;
    const isDone = result?.problems.length === 0;
    if (result && !result.hasWritten) {
      this.wake(key, rest, isDone);
      return;
    }
    const range = result ? rests : retries;
    rest.timer = setTimeout(
      () => this.wake(key, rest, isDone, result === undefined),
      backOffMs(range, rest.runs++),
    ).unref();
  }

  /** Ends a key's rest. One that is not done is tried again: at once after a failure, and else much later. */
  private wake(key: string, rest: Rest, isDone: boolean, hasFailed: boolean = false): void {
    rest.isResting = false;
    if (rest.isWanted || hasFailed) this.add(key);
    else if (!isDone) rest.timer = setTimeout(() => this.add(key), retries.longestDelayMs).unref();
    else if (rest.runs === 0) this.rests.delete(key);
    else rest.timer = setTimeout(() => this.rests.delete(key), forgetAfterMs).unref();
  }
}
