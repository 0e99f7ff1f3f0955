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
 * A periodic pass catches what sends no event: some sysctls, a certificate's dates, and a state directory that has room
 * again.
 */
const resyncMs = 30_000;

export interface PassLoopParts extends PassParts {
  repairs: Repairs;
  onPassed(): void;
}

/** Decides when passes run: on request, soon after one that failed, and otherwise each 30 s. Never two at once. */
export class PassLoop {
  /** The problems of the last pass. */
  problems: Problem[] = [];
  private readonly loop = new Loop(() => this.run());
  private nextPass: NodeJS.Timeout | undefined;
  private count = 0;
  private durations = noDurations;
  private readonly fileChanges = { read: 0, passed: 0 };
  /** The number of the last change of the files in which no removal was waiting for its grace period. */
  private lastFinalChange = 0;

  constructor(private readonly parts: PassLoopParts) {}

  get figures(): Pick<Status["kernel"], "passes" | "passDurations" | "fileChanges"> {
    return { passes: this.count, passDurations: this.durations, fileChanges: { ...this.fileChanges } };
  }

  request(): void {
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
    clearTimeout(this.nextPass);
  }

  private async run(): Promise<void> {
    const { repairs, steerer } = this.parts;
    clearTimeout(this.nextPass);
    await yieldToSteering(this.parts);
    const startMs = performance.now();
    const { lastFinalChange } = this;
    await repairs.during(async () => {
      try {
        await runPass(this.parts, (problems) => {
          this.problems = problems;
        });
      } catch (error) {
        this.reportFailure(expectedFailure(error));
      }
    });
    this.durations = withDuration(this.durations, (performance.now() - startMs) / 1000);
    this.count++;
    this.fileChanges.passed = lastFinalChange;
    this.parts.onPassed();
    const hasFailed = steerer.failures.length > 0 || this.problems.some(({ code }) => code === "kernel-refused");
    this.nextPass = setTimeout(() => this.request(), hasFailed ? Math.max(retryMs, repairs.retryDelayMs) : resyncMs);
    await sleep(passPauseMs);
  }
}
