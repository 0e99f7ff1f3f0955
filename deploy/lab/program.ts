import { spawn, type ChildProcessWithoutNullStreams } from "node:child_process";
import { EventEmitter, once } from "node:events";

export interface ProgramOptions {
  input?: string;
  env?: NodeJS.ProcessEnv;
  cwd?: string;
}

/** A process that the lab started. It leads a group of its own, so that its children can be ended with it. */
export class Program {
  stdout = "";
  stderr = "";
  /** The exit status, or -1 for a signal. */
  readonly ended: Promise<number>;
  private readonly child: ChildProcessWithoutNullStreams;
  private readonly changes = new EventEmitter();
  private over = false;

  constructor(
    readonly command: readonly string[],
    { input = "", env, cwd }: ProgramOptions = {},
  ) {
    // Debian keeps these tools off an ordinary PATH, and npm puts another program called nft on it.
    const PATH = `/usr/sbin:/sbin:${process.env.PATH ?? ""}`;
    // If this process is killed outright, the kernel ends the child.
    this.child = spawn("setpriv", ["--pdeathsig", "KILL", ...command], {
      detached: true,
      cwd,
      env: { ...process.env, PATH, ...env },
    });
    for (const stream of ["stdout", "stderr"] as const)
      this.child[stream].on("data", (data: Buffer) => {
        this[stream] += data.toString();
        this.changes.emit("change");
      });
    this.child.stdin.on("error", () => undefined).end(input);
    this.child.on("error", (error) => {
      this.stderr += error.message;
    });
    this.ended = new Promise((resolve) => {
      this.child.on("close", (status) => {
        this.over = true;
        this.changes.emit("change");
        resolve(status ?? -1);
      });
    });
  }

  get pid(): number {
    return this.child.pid ?? 0;
  }

  get output(): string {
    return this.stdout + this.stderr;
  }

  /** Waits for the end, and returns the standard output. Throws if the exit status is not 0. */
  async succeeds(): Promise<string> {
    const status = await this.ended;
    if (status !== 0) throw new Error(`${this.command.join(" ")} ended with ${status}: ${this.output}`);
    return this.stdout;
  }

  /** Waits until the output matches. Throws if the program ends first, or after 30 s. */
  async prints(pattern: RegExp): Promise<void> {
    const signal = AbortSignal.timeout(30_000);
    while (!pattern.test(this.output)) {
      if (this.over || signal.aborted)
        throw new Error(`${this.command.join(" ")} has not printed ${String(pattern)}: ${this.output}`);
      await once(this.changes, "change", { signal }).catch(() => undefined);
    }
  }

  signal(signal: NodeJS.Signals): void {
    this.child.kill(signal);
  }

  stop(signal: NodeJS.Signals = "SIGTERM"): Promise<number> {
    this.signal(signal);
    return this.ended;
  }

  killWithChildren(): void {
    try {
      if (!this.over && this.pid !== 0) process.kill(-this.pid, "SIGKILL");
    } catch {
      // It has just ended by itself.
    }
  }
}
