import type { Samples } from "./quality.ts";
import type { Target } from "./targets.ts";
import type { Tracker, TrackerParts } from "./tracker.ts";

const longestEchoGapMs = 1000;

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
      const samples: Samples = [];
      while (target.address && passed < tracking.reliability && samples.length < tracking.count) {
        if (samples.length > 0) await this.wait(Math.min(longestEchoGapMs, tracking.intervalMs));
        samples.push(await this.probe(target));
      }
      if (samples.some((sample) => sample !== undefined)) passed++;
      round.push(samples);
    }
    return this.stopped ? undefined : round;
  }

  private async probe({ address, name }: Target): Promise<number | undefined> {
    const { prober, record, tracking } = this.parts;
    if (this.stopped || !address) return undefined;
    const sentMs = performance.now();
    let roundTripMs: number | undefined;
    const cancel = prober.send(address, name, () => {
      roundTripMs = performance.now() - sentMs;
      record.roundTrip.record(roundTripMs);
      this.wake?.();
    });
    await this.wait(tracking.timeoutMs ?? record.roundTrip.timeoutMs);
    cancel();
    return roundTripMs;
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
