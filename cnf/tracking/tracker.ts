import { EchoSocket, type EchoBinding } from "../../native/sockets/echo.ts";
import type { Tracking } from "../model.ts";
import { RoundTrip } from "./round-trip.ts";
import type { Score } from "./score.ts";

interface Round {
  sentMs: number;
  answers: number;
}

/** A late reply still tells the round trip, so a probe is remembered well past its timeout. */
const rememberedProbes = 256;

/** Probes one link. Rounds start on time and may overlap, so a slow link is probed as often as a fast one. */
export class Tracker {
  readonly roundTrip = new RoundTrip();
  private readonly socket: EchoSocket;
  private readonly timer: NodeJS.Timeout;
  private readonly undecided: Round[] = [];
  private readonly probes = new Map<number, Round>();
  private sequence = 0;

  constructor(
    binding: EchoBinding,
    private readonly tracking: Tracking,
    private readonly score: Score,
    private readonly onVerdict: () => void,
  ) {
    this.socket = new EchoSocket(binding, (sequence) => this.receive(sequence));
    this.timer = setInterval(() => this.tick(), tracking.intervalMs);
    this.sendRound();
  }

  stop(): void {
    clearInterval(this.timer);
    this.socket.close();
  }

  private tick(): void {
    // Timers run before sockets are read. After a stall of our own, waiting replies must not count as lost.
    this.socket.drain();
    this.decide();
    this.sendRound();
  }

  private sendRound(): void {
    const round = { sentMs: performance.now(), answers: 0 };
    this.undecided.push(round);
    for (const target of this.tracking.targets) {
      this.sequence = (this.sequence + 1) & 0xffff;
      this.probes.delete((this.sequence - rememberedProbes * this.tracking.targets.length) & 0xffff);
      this.probes.set(this.sequence, round);
      this.socket.send(target, this.sequence);
    }
  }

  private receive(sequence: number): void {
    const round = this.probes.get(sequence);
    if (!round) return;
    this.probes.delete(sequence);
    // The slowest answer that a round needs is the one that its timeout must allow for.
    if (++round.answers !== this.tracking.reliability) return;
    this.roundTrip.record(performance.now() - round.sentMs);
    if (round === this.undecided[0]) this.decide();
  }

  /** Rounds count in the order that they were sent, or "in a row" would mean nothing. */
  private decide(): void {
    for (let round = this.undecided[0]; round; round = this.undecided[0]) {
      const good = round.answers >= this.tracking.reliability;
      if (!good && performance.now() - round.sentMs < this.roundTrip.timeoutMs) return;
      this.undecided.shift();
      if (this.score.record(good, this.tracking)) this.onVerdict();
    }
  }
}
