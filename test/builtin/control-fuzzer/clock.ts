import { setImmediate as nextTurn } from "node:timers/promises";

interface Timer {
  dueMs: number;
  action: () => void;
}

/** Replaces `setTimeout` and `performance.now` with simulated time, until `restore` is called. */
export class SimulatedClock {
  nowMs = 1;
  readonly timers = new Set<Timer>();
  private readonly real = { setTimeout, clearTimeout };

  constructor() {
    Object.assign(globalThis, {
      setTimeout: (action: () => void, delayMs: number): Timer => {
        const timer = { dueMs: this.nowMs + Math.max(1, delayMs), action };
        this.timers.add(timer);
        return timer;
      },
      clearTimeout: (timer: Timer): void => void this.timers.delete(timer),
    });
    performance.now = () => this.nowMs;
  }

  /** Runs the timers that are due in that time. */
  async advance(byMs: number): Promise<void> {
    const endMs = this.nowMs + byMs;
    for (;;) {
      // node:tls passes records on in later turns of the real event loop.
      for (let turns = 0; turns < 4; turns++) await nextTurn();
      const [next] = [...this.timers].sort((one, other) => one.dueMs - other.dueMs);
      if (!next || next.dueMs > endMs) break;
      this.timers.delete(next);
      this.nowMs = next.dueMs;
      next.action();
    }
    this.nowMs = endMs;
  }

  restore(): void {
    Object.assign(globalThis, this.real);
    Reflect.deleteProperty(performance, "now");
  }
}
