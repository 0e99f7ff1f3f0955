import { nextBeatMs } from "../../native/timers/beat.ts";
import type { Samples } from "./quality.ts";
import type { Tracker, TrackerParts } from "./tracker.ts";

interface Round {
  sentMs: number;
  samples: Samples[];
  answeredTargets: number;
  waiting: number;
  cancels: (() => void)[];
}

/** A late reply still tells the round trip, and that the link works, so a probe is kept open past its timeout. */
const lingerMs = { ping: 10_000, other: 4000 } as const;

/** Rounds start on time and may overlap, so a slow link is probed as often as a fast one. */
export class SteadyTracker implements Tracker {
  private readonly undecided: Round[] = [];
  private readonly lingering: Round[] = [];
  /** The indexes of those that have answered a lingering probe since the last round was decided. */
  private lateTargets = new Set<number>();
  private timer: NodeJS.Timeout | undefined;
  private lastSentMs = -Infinity;

  constructor(private readonly parts: TrackerParts) {
    this.tick();
  }

  hurry(): void {
    this.tick();
  }

  stop(): void {
    clearTimeout(this.timer);
    for (const round of [...this.undecided, ...this.lingering]) for (const cancel of round.cancels) cancel();
  }

  private get timeoutMs(): number {
    return this.parts.tracking.timeoutMs ?? this.parts.record.roundTrip.timeoutMs;
  }

  /** Only a link that is online keeps to the beat. Rounds that come sooner would hasten a verdict. */
  private get nextRoundMs(): number {
    const { record, tracking } = this.parts;
    const pauseMs = record.pauseMs(tracking);
    return record.score.state === "online" ? nextBeatMs(this.lastSentMs, pauseMs) : this.lastSentMs + pauseMs;
  }

  private tick(): void {
    const { prober, tracking } = this.parts;
    // Timers run before sockets are read. After a stall of our own, waiting replies must not count as lost.
    prober.drain?.();
    this.decide();
    const nowMs = performance.now();
    const keptMs = tracking.method === "ping" ? lingerMs.ping : lingerMs.other;
    while (this.lingering[0] && nowMs - this.lingering[0].sentMs > keptMs)
      this.lingering.shift()?.cancels.forEach((cancel) => cancel());
    // Timers are good to a millisecond, and may come that much early.
    if (nowMs + 1 >= this.nextRoundMs) {
      this.lastSentMs = nowMs;
      this.sendRound(nowMs);
    }
    this.schedule();
  }

  private schedule(): void {
    const dueMs = Math.min(this.nextRoundMs, (this.undecided[0]?.sentMs ?? Infinity) + this.timeoutMs);
    clearTimeout(this.timer);
    this.timer = setTimeout(() => this.tick(), Math.max(1, Math.ceil(dueMs - performance.now())));
  }

  private sendRound(sentMs: number): void {
    const { prober, targets, tracking } = this.parts;
    const round: Round = { sentMs, samples: [], answeredTargets: 0, waiting: 0, cancels: [] };
    for (const { address, name } of targets) {
      const samples: Samples = address ? Array<undefined>(tracking.count).fill(undefined) : [];
      round.samples.push(samples);
      round.waiting += samples.length;
      if (address)
        round.cancels.push(
          ...samples.map((_, index) => prober.send(address, name, () => this.receive(round, samples, index))),
        );
    }
    this.undecided.push(round);
  }

  private receive(round: Round, samples: Samples, index: number): void {
    const { record, tracking } = this.parts;
    const roundTripMs = performance.now() - round.sentMs;
    const isFirst = samples.every((sample) => sample === undefined);
    samples[index] = roundTripMs;
    round.waiting--;
    if (!this.undecided.includes(round)) this.lateTargets.add(round.samples.indexOf(samples));
    // The slowest answer that a round needs is the one that its timeout must allow for.
    if (isFirst && ++round.answeredTargets === tracking.reliability) record.roundTrip.record(roundTripMs);
    if (round.waiting > 0 || round !== this.undecided[0]) return;
    this.decide();
    this.schedule();
  }

  /** Rounds count in the order that they were sent, or "in a row" would mean nothing. */
  private decide(): void {
    for (let round = this.undecided[0]; round; round = this.undecided[0]) {
      if (round.waiting > 0 && performance.now() - round.sentMs < this.timeoutMs) return;
      this.undecided.shift();
      if (round.waiting > 0) this.lingering.push(round);
      else for (const cancel of round.cancels) cancel();
      this.parts.record.addRound(
        round.samples.map((samples) => [...samples]),
        this.parts.tracking,
        this.lateTargets,
      );
      this.lateTargets = new Set();
    }
  }
}
