import { setImmediate as nextTurn } from "node:timers/promises";

const sliceMs = 5;

/** Lets long work share the thread with probes. The work awaits `pause` between its steps. */
export class TimeSlice {
  private startMs = performance.now();

  /** Gives the event loop a turn if the work has run for a whole slice since the last one. */
  async pause(): Promise<void> {
    if (performance.now() - this.startMs < sliceMs) return;
    await nextTurn();
    this.startMs = performance.now();
  }
}
