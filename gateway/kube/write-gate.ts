import { setMaxListeners } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { everySecond } from "../../native/timers/beat.ts";

/** A process that has not run for this long was frozen, and the other gateway may have taken its place. */
const frozenMs = 2500;
/** Within this time a gateway that has woken hears whether it is still the active one. */
const settlingMs = 2000;

function newTerm(): AbortController {
  const term = new AbortController();
  // Every write in flight listens.
  setMaxListeners(0, term.signal);
  return term;
}

/** Lets a gateway's writes out only while it is the one of its site that may write. It is open at first. */
export class WriteGate {
  private term = newTerm();
  private awakeMs: number | undefined;
  private heldUntilMs = 0;
  private stopBeat: (() => void) | undefined;

  get isOpen(): boolean {
    return !this.term.signal.aborted;
  }

  /** Aborts when the gate closes. It stays aborted when the gate opens again, so no earlier write gets out then. */
  get signal(): AbortSignal {
    return this.term.signal;
  }

  /** Opens or closes the gate. From the first call on, it also holds writes back for a moment after a freeze. */
  set(isOpen: boolean): void {
    this.awakeMs ??= performance.now();
    this.stopBeat ??= everySecond(() => this.noteAwake());
    if (!isOpen) this.term.abort();
    else if (!this.isOpen) this.term = newTerm();
  }

  /** Resolves at once, unless the process has just woken. */
  async settled(): Promise<void> {
    if (this.awakeMs !== undefined) this.noteAwake();
    if (performance.now() < this.heldUntilMs) await sleep(this.heldUntilMs - performance.now());
  }

  stop(): void {
    this.stopBeat?.();
    this.awakeMs = undefined;
  }

  private noteAwake(): void {
    const nowMs = performance.now();
    if (nowMs - (this.awakeMs ?? nowMs) > frozenMs) this.heldUntilMs = nowMs + settlingMs;
    this.awakeMs = nowMs;
  }
}
