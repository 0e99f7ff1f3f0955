import { isDeepStrictEqual } from "node:util";
import { expectedFailure } from "../../native/process/descriptors.ts";
import { RestartDelays } from "../../native/timers/back-off.ts";
import type { CharonSettings } from "./charon-settings.ts";
import { Charon } from "./charon.ts";
import { removeLeftovers, removeUnusedRule } from "./leftovers.ts";
import { Loader } from "./loader.ts";
import { stuckText, type Vici } from "./vici.ts";

/** A charon that is running, with what it has loaded. */
export interface Run {
  charon: Charon;
  vici: Vici;
  loader: Loader;
  settings: CharonSettings;
  startedMs: number;
}

export interface SupervisorParts {
  /** Subscribes to the log and the events of a new run. */
  onStarted(charon: Charon, vici: Vici): Promise<void>;
  onStopped(): void;
  /** charon has ended by itself. `follow` must be called. */
  onLost(): void;
}

/** Keeps charon running while it is wanted, and starts it again with back-off. Await each call before the next. */
export class Supervisor {
  /** Why it is not running, although it is wanted. */
  failure: string | undefined;
  version: string | undefined;
  /** How often it has ended by itself. */
  restarts = 0;
  /** When to call `follow` again, after a failure. */
  retryMs = 0;
  private run: Run | undefined;
  private readonly stopping = new AbortController();
  private readonly delays = new RestartDelays();

  constructor(private readonly parts: SupervisorParts) {}

  get isRunning(): boolean {
    return this.run !== undefined;
  }

  /** Starts, restarts or stops charon. Without settings it is not wanted. Returns the run, if there is one now. */
  async follow(settings: CharonSettings | undefined): Promise<Run | undefined> {
    const { run } = this;
    if (run && (!run.vici.isOpen || !isDeepStrictEqual(run.settings, settings))) await this.end(run);
    if (!settings) this.failure = undefined;
    else if (!this.run && performance.now() >= this.retryMs) await this.start(settings);
    return this.run;
  }

  /** Ends every wait for charon, for good. Call it before the last `follow`, as one that hangs would delay that. */
  abort(): void {
    this.stopping.abort();
  }

  private async start(settings: CharonSettings): Promise<void> {
    try {
      const { charon, vici } = await Charon.start(settings, () => removeLeftovers(settings), this.stopping.signal);
      this.run = { charon, vici, loader: new Loader(vici), settings, startedMs: performance.now() };
      void vici.closed.then(() => this.parts.onLost());
      this.version = charon.version;
      await this.parts.onStarted(charon, vici);
      removeUnusedRule(settings.routing);
      this.failure = undefined;
    } catch (error) {
      const failure = expectedFailure(error);
      this.run?.vici.close();
      if (this.run) await this.end(this.run);
      else this.retryMs = performance.now() + this.delays.next({ wasKilled: false }, 0);
      this.failure = failure;
    }
  }

  private async end({ charon, vici, settings, startedMs }: Run): Promise<void> {
    const isLost = !vici.isOpen && !this.stopping.signal.aborted;
    this.run = undefined;
    this.parts.onStopped();
    charon.onLogLine = undefined;
    vici.close();
    const message = await charon.stop();
    if (isLost) {
      this.restarts++;
      this.failure = vici.isStuck ? stuckText : message;
      this.retryMs = performance.now() + this.delays.next(charon, performance.now() - startedMs);
    }
    try {
      if (charon.wasKilled) removeLeftovers(settings);
    } catch (error) {
      this.failure = expectedFailure(error);
    }
  }
}
