import { setImmediate as nextTurn } from "node:timers/promises";

const sliceMs = 5;

/** Lets long work on the main thread yield to probes. The work awaits `pause` between its steps. */
export class TimeSlice {
  private startMs = performance.now();

  /** Yields to the event loop if the work has run for `sliceMs` since it last did. */
  async pause(): Promise<void> {
    if (performance.now() - this.startMs < sliceMs) return;
    await nextTurn();
    this.startMs = performance.now();
  }
}
