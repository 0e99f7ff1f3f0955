import { Alarm } from "../../../native/timers/alarm.ts";
import type { StateFile } from "../../store/state-file.ts";

/** Saves a value that may change many times a second, at most once in `pauseMs`. It is built only to be saved. */
export class Saver<Value> {
  private savedMs = -Infinity;
  private isDue = false;
  private readonly alarm = new Alarm(() => this.flush());

  constructor(
    private readonly file: StateFile<Value>,
    private readonly pauseMs: number,
    private readonly build: () => Value,
  ) {}

  /** The value has changed. The save waits a moment, so that the change itself comes first. */
  touch(): void {
    this.isDue = true;
    this.alarm.ringBy(Math.max(performance.now() + this.pauseMs / 5, this.savedMs + this.pauseMs));
  }

  flush(): void {
    this.alarm.stop();
    if (!this.isDue) return;
    this.isDue = false;
    this.savedMs = performance.now();
    this.file.save(this.build());
  }
}
