import type { Cancel } from "../../native/sockets/dial.ts";
import { probeGapMs } from "./options.ts";
import type { Samples } from "./quality.ts";
import type { Target } from "./targets.ts";
import type { Tracker, TrackerParts } from "./tracker.ts";

const shortestLastWaitMs = 1000;

/** mwan3's rounds: targets in turn until enough have answered, and then a pause. */
export class Mwan3Tracker implements Tracker {
  private stopped = false;
  private resting = false;
  /** Ends the present wait, be it for an answer or a pause. */
  private wake: (() => void) | undefined;

  constructor(private readonly parts: TrackerParts) {
    void this.run();
  }

  hurry(): void {
    if (this.resting) this.wake?.();
  }

  stop(): void {
    this.stopped = true;
    this.wake?.();
  }

  private async run(): Promise<void> {
    const { record, tracking } = this.parts;
    while (!this.stopped) {
      const round = await this.probeRound();
      if (round) record.addRound(round, tracking);
      this.resting = true;
      await this.wait(record.pauseMs(tracking));
      this.resting = false;
    }
  }

  /** Undefined if it was stopped on the way. */
  private async probeRound(): Promise<Samples[] | undefined> {
    const { targets, tracking } = this.parts;
    const round: Samples[] = [];
    let passed = 0;
    for (const target of targets) {
      const samples = passed < tracking.reliability ? await this.probe(target) : [];
      if (samples.some((sample) => sample !== undefined)) passed++;
      round.push(samples);
    }
    return this.stopped ? undefined : round;
  }

  /**
   * As `ping -c COUNT -W TIMEOUT`: the probes go out at a fixed gap, answered or not, and only the last is followed by
   * the timeout. Each may be answered until the end.
   */
  private async probe({ address, name }: Target): Promise<Samples> {
    const { prober, record, tracking } = this.parts;
    const samples: Samples = [];
    const cancels: Cancel[] = [];
    const isComplete = (): boolean => samples.length === tracking.count && !samples.includes(undefined);
    while (address && !this.stopped && samples.length < tracking.count) {
      const index = samples.push(undefined) - 1;
      const sentMs = performance.now();
      const onAnswer = (): void => {
        record.roundTrip.record((samples[index] = performance.now() - sentMs));
        if (isComplete()) this.wake?.();
      };
      cancels.push(prober.send(address, name, onAnswer));
      await this.wait(samples.length < tracking.count ? probeGapMs(tracking) : this.lastWaitMs(samples));
    }
    for (const cancel of cancels) cancel();
    return samples;
  }

  /** Once ping has had an answer, it waits only twice the slowest round trip for the rest, or a second. */
  private lastWaitMs(samples: Samples): number {
    const { record, tracking } = this.parts;
    const timeoutMs = tracking.timeoutMs ?? record.roundTrip.timeoutMs;
    const answers = samples.filter((ms) => ms !== undefined);
    return answers.length > 0 ? Math.min(timeoutMs, Math.max(shortestLastWaitMs, 2 * Math.max(...answers))) : timeoutMs;
  }

  private wait(ms: number): Promise<void> {
    if (this.stopped) return Promise.resolve();
    return new Promise((resolve) => {
      const timer = setTimeout(() => {
        // After a stall of our own, a waiting reply must not count as lost.
        this.parts.prober.drain?.();
        resolve();
      }, ms);
      this.wake = () => {
        clearTimeout(timer);
        resolve();
      };
    });
  }
}
