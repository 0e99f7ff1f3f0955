import { setImmediate as nextTurn } from "node:timers/promises";

const sliceMs = { least: 5, most: 50 } as const;
/** Of the time that others took during the last pause. With a fixed slice, a busy loop would starve the work. */
const shareOfPause = 1 / 4;

/** Lets long work on the main thread yield to probes. The work awaits `pause` between its steps. */
export class TimeSlice {
  private endMs = performance.now() + sliceMs.least;

  /** Yields to the event loop if the work has used up its slice since it last did. */
  async pause(): Promise<void> {
    const pausedMs = performance.now();
    if (pausedMs < this.endMs) return;
    await nextTurn();
    const nowMs = performance.now();
    this.endMs = nowMs + Math.min(sliceMs.most, Math.max(sliceMs.least, shareOfPause * (nowMs - pausedMs)));
  }
}
