import type { Tracking } from "./options.ts";

export type TrackerState = "online" | "disconnecting" | "offline" | "connecting";
export type Pause = "intervalMs" | "failureIntervalMs" | "recoveryIntervalMs";

/** mwan3's verdict on a link: it takes an unbroken run of rounds of the other kind to change. */
export class Score {
  state: TrackerState;
  /** Targets that failed since the last good round. */
  lost = 0;
  /** Rounds since the link last came online. */
  turn = 0;
  /** Which wait follows the latest round. */
  pause: Pause = "intervalMs";
  private run = 0;

  constructor(online: boolean) {
    this.state = online ? "online" : "offline";
  }

  /** Traffic still uses a link that is disconnecting, and does not yet use one that is connecting. */
  get online(): boolean {
    return this.state === "online" || this.state === "disconnecting";
  }

  /** As mwan3 counts it: from `down + up` when all is well to 0. */
  points({ down, up }: Pick<Tracking, "down" | "up">): number {
    return this.online ? down + up - this.run : this.run;
  }

  /** A bad round that `isExcused` is never the one that takes the link out. */
  record(
    good: boolean,
    failedTargets: number,
    { down, up, keepFailureInterval }: Pick<Tracking, "down" | "up" | "keepFailureInterval">,
    isExcused: boolean = false,
  ): void {
    this.run = good === this.online ? 0 : this.run + 1;
    this.lost = good ? 0 : this.lost + failedTargets;
    if (this.online) {
      this.pause = good ? "intervalMs" : "failureIntervalMs";
      this.state = good ? "online" : "disconnecting";
      if (isExcused) this.run = Math.min(this.run, down - 1);
      if (this.run >= down) this.set(false);
    } else if (good) {
      this.pause = "recoveryIntervalMs";
      this.state = "connecting";
      if (this.run >= up) this.set(true);
    } else {
      this.pause = keepFailureInterval ? "failureIntervalMs" : "intervalMs";
    }
    this.turn++;
  }

  set(online: boolean): void {
    this.state = online ? "online" : "offline";
    this.run = 0;
    if (online) this.turn = 0;
  }
}
