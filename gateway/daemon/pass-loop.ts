import { setTimeout as sleep } from "node:timers/promises";
import type { Problem } from "../../native/errors/problem.ts";
import { expectedFailure } from "../../native/process/descriptors.ts";
import { Loop } from "../../native/timers/loop.ts";
import { noDurations, withDuration } from "../status/durations.ts";
import type { Status } from "../status/types.ts";
import { kernelProblem } from "./kernel.ts";
import { runPass, yieldToSteering, type PassParts } from "./pass.ts";
import type { Repairs } from "./repairs.ts";

/** Lets a burst of events become one pass. */
export const passPauseMs = 50;
const retryMs = 1000;
/**
 * A periodic audit catches what sends no event: some sysctls, a certificate's dates, and a state directory that has room
 * again.
 */
const resyncMs = 30_000;

export interface PassLoopParts extends PassParts {
  repairs: Repairs;
  onPassed(): void;
}

/**
 * Decides when passes run, and which are audits. An audit runs on request, soon after a pass that failed, and at least
 * each 30 s, however many other passes there are. Never two passes at once.
 */
export class PassLoop {
  /** The problems of the last pass. */
  problems: Problem[] = [];
  private readonly loop = new Loop(() => this.run());
  private nextAudit: NodeJS.Timeout | undefined;
  private isAuditDue = true;
  private count = 0;
  private audits = 0;
  private durations = noDurations;
  private readonly fileChanges = { read: 0, passed: 0 };
  /** The number of the last change of the files in which no removal was waiting for its grace period. */
  private lastFinalChange = 0;

  constructor(private readonly parts: PassLoopParts) {}

  get figures(): Pick<Status["kernel"], "passes" | "audits" | "passDurations" | "fileChanges"> {
    return {
      passes: this.count,
      audits: this.audits,
      passDurations: this.durations,
      fileChanges: { ...this.fileChanges },
    };
  }

  /** Asks for an audit. */
  request(): void {
    this.isAuditDue = true;
    this.loop.request();
  }

  /** Asks for a pass because an input has changed, with no reason to doubt what the kernel holds. */
  requestChange(): void {
    this.loop.request();
  }

  /** Counts a change of the input files, so that the status can tell when a pass has dealt with it. */
  countFileChange(isFinal: boolean): void {
    this.fileChanges.read++;
    if (isFinal) this.lastFinalChange = this.fileChanges.read;
  }

  /** Reports that the kernel could not be read. This replaces `problems` until a pass succeeds. */
  reportFailure(failure: string): void {
    this.problems = [kernelProblem(failure)];
  }

  async stop(): Promise<void> {
    await this.loop.stop();
    clearTimeout(this.nextAudit);
  }

  private async run(): Promise<void> {
    const { state, repairs, steerer, networkWatch } = this.parts;
    await yieldToSteering(this.parts);
    const startMs = performance.now();
    const { lastFinalChange } = this;
    let isAudit = this.isAuditDue || repairs.hasReports;
    this.isAuditDue = false;
    if (isAudit) clearTimeout(this.nextAudit);
    const endAudit = networkWatch.beginAudit();
    await repairs.during(async () => {
      try {
        isAudit = await runPass(this.parts, isAudit, (problems) => {
          this.problems = problems;
        });
      } catch (error) {
        this.reportFailure(expectedFailure(error));
      }
    });
    state.shown = state.resolved;
    this.durations = withDuration(this.durations, (performance.now() - startMs) / 1000);
    this.count++;
    if (isAudit) this.audits++;
    this.fileChanges.passed = lastFinalChange;
    this.parts.onPassed();
    const hasFailed = steerer.failures.length > 0 || this.problems.some(({ code }) => code === "kernel-refused");
    this.isAuditDue ||= hasFailed;
    if (isAudit) endAudit();
    if (isAudit || hasFailed) {
      clearTimeout(this.nextAudit);
      this.nextAudit = setTimeout(() => this.request(), hasFailed ? Math.max(retryMs, repairs.retryDelayMs) : resyncMs);
    }
    await sleep(passPauseMs);
  }
}
