import { randomInt } from "node:crypto";
import { once } from "node:events";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { Worker } from "node:worker_threads";
import { everySecond } from "../../../native/timers/beat.ts";
import type { HaRole } from "../election.ts";
import { instanceCount } from "../heartbeat.ts";
import type { MemberCommand, MemberInput, MemberReport, Stop } from "../model.ts";
import type { WorkerStart } from "./worker.ts";

/** The main thread's end of the election's thread. An error in that thread ends the daemon, as one in this does. */
export class ElectionThread {
  readonly instance = randomInt(1, instanceCount);
  private readonly worker: Worker;
  private readonly stopBeat = everySecond(() => this.tell({ type: "alive" }));

  constructor(
    role: HaRole,
    private input: MemberInput,
    onReport: (report: MemberReport) => void,
  ) {
    const program = join(dirname(createRequire(import.meta.url).resolve("#cli")), "election-worker.js");
    const workerData: WorkerStart = { instance: this.instance, role, input };
    // Its output is not piped to ours, because that would open our standard streams.
    this.worker = new Worker(program, { workerData, execArgv: [], stdout: true, stderr: true }).on("message", onReport);
  }

  follow(input: MemberInput): void {
    if (!isDeepStrictEqual(input, this.input)) this.tell({ type: "input", input });
    this.input = input;
  }

  tell(command: MemberCommand): void {
    this.worker.postMessage(command);
  }

  async stop(how: Stop): Promise<void> {
    this.stopBeat();
    this.worker.removeAllListeners("message");
    this.tell({ type: "stop", how });
    await once(this.worker, "exit");
  }
}
