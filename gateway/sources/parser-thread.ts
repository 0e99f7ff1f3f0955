import { once } from "node:events";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import type { Worker } from "node:worker_threads";
import { Failure, messageOf } from "../../native/errors/failure.ts";
import { requireSpareDescriptors } from "../../native/process/descriptors.ts";
import { TimeSlice } from "../../native/timers/time-slice.ts";
import type { ParseAnswer } from "./parser-worker.ts";
import { parseInput, type InputKind, type InputValues, type Parsed, type ParseJob } from "./parsers.ts";
import { unpack } from "./thread-transfer.ts";

/** Within both limits, parsing takes less time than starting a thread does: some tens of milliseconds. */
const small = { characters: 128 * 1024, marks: 1500 } as const;
/** A thread that has had no job for this long ends, and its memory is free again. */
const idleMs = 2000;

/** Whether the text is sure to be parsed quickly. */
function isSmall(text: string = ""): boolean {
  if (text.length > small.characters) return false;
  // An anchor can stand for a million values.
  if (/(?:^|[\s[{,])&\S/.test(text)) return false;
  // A backslash counts because each wrong escape makes an Error.
  const marks = text.match(/[\n:;,[{\\]|[-?] /g)?.length ?? 0;
  return marks <= small.marks;
}

/** Parses one file at a time. A large one goes to a worker thread, which is started for it. */
export class ParserThread {
  private worker: Worker | undefined;
  private idle: NodeJS.Timeout | undefined;
  private readonly stopper = new AbortController();
  private readonly slice = new TimeSlice();

  /** Parses one file. Throws a Failure if the worker thread does not start, runs out of memory or is stopped. */
  async parse<Kind extends InputKind>(job: ParseJob<Kind>): Promise<Parsed<InputValues[Kind]>> {
    await this.slice.pause();
    // If the file is bad, its last good version is parsed too, so both must be small.
    if (isSmall(job.text.value) && isSmall(job.lastGood.get(job.kind))) return parseInput(job);
    const { value, ...rest } = await this.ask(job);
    return { ...rest, value: value && ((await this.unpackAll(value, job.text.file)) as InputValues[Kind]) };
  }

  stop(): void {
    this.stopper.abort();
    this.endWorker();
  }

  private async ask(job: ParseJob): Promise<ParseAnswer> {
    clearTimeout(this.idle);
    try {
      this.stopper.signal.throwIfAborted();
      this.worker ??= await startWorker();
      const { worker } = this;
      worker.postMessage(job);
      const [answer] = (await once(worker, "message", { signal: this.stopper.signal })) as [ParseAnswer];
      this.idle = setTimeout(() => this.endWorker(), idleMs);
      return answer;
    } catch (error) {
      this.endWorker();
      throw new Failure(messageOf(error));
    }
  }

  private async unpackAll(packets: Uint8Array | Uint8Array[], file: string): Promise<unknown> {
    if (!Array.isArray(packets)) return unpack(packets, file);
    const values: unknown[] = [];
    for (const packet of packets) {
      await this.slice.pause();
      values.push(unpack(packet, file));
    }
    return values;
  }

  private endWorker(): void {
    clearTimeout(this.idle);
    void this.worker?.terminate();
    this.worker = undefined;
  }
}

async function startWorker(): Promise<Worker> {
  const { Worker } = await import("node:worker_threads");
  requireSpareDescriptors();
  const program = join(dirname(createRequire(import.meta.url).resolve("#cli")), "parser-worker.js");
  // `ask` handles an error during a job, so the listener here does nothing. The worker's output is not piped to ours,
  // because that would open our standard streams.
  return new Worker(program, { execArgv: [], stdout: true, stderr: true }).on("error", () => undefined);
}
