import { Alarm } from "../../../native/timers/alarm.ts";
import type { StateFile } from "../../store/state-file.ts";

/** Saves a value that may change many times a second, at most once in `pauseMs`. It is built only to be saved. */
export class Saver<Value> {
  private savedMs = -Infinity;
  private isDue = false;
  private isPaused = false;
  private readonly alarm = new Alarm(() => this.flush());

  constructor(
    private readonly file: StateFile<Value>,
    private readonly pauseMs: number,
    private readonly build: () => Value,
  ) {}

  /** The value has changed. The save waits a moment, so that the change itself comes first. */
  touch(): void {
    if (this.isPaused) return;
    this.isDue = true;
    this.alarm.ringBy(Math.max(performance.now() + this.pauseMs / 5, this.savedMs + this.pauseMs));
  }

  /** Saves what is due before it pauses, and saves the value when it goes on. */
  setPaused(isPaused: boolean): void {
    this.flush();
    this.isPaused = isPaused;
    this.touch();
  }

  flush(): void {
    this.alarm.stop();
    if (!this.isDue) return;
    this.isDue = false;
    this.savedMs = performance.now();
    this.file.save(this.build());
  }
}
