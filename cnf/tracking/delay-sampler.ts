import { unlessRefused } from "../../native/errors/failure.ts";
import type { Cancel } from "../../native/sockets/dial.ts";
import type { Link } from "./link.ts";
import { openProber, type Prober } from "./probes.ts";

export interface Delay {
  sentMs: number;
  roundTripMs: number;
  /** How many probes before this one went unanswered. */
  lostBefore: number;
}

interface Round {
  sentMs: number;
  cancels: Cancel[];
}

/** A modem may hold a probe this long. */
const longestWaitMs = 5000;

/**
 * Measures a link's round trip more often than its tracker does, in the same way, so that the two can be compared. Its
 * probes play no part in the link's health.
 */
export class DelaySampler {
  private open: { key: string; prober: Prober } | undefined;
  private waiting: Round[] = [];
  private answers: Delay[] = [];
  private trackersLastMs = -Infinity;

  /** Returns the answers since the last call. While no probes of its own are sent, that is the tracker's latest. */
  take(link: Link): Delay[] {
    this.open?.prober.drain?.();
    const { latest } = link.record.roundTrip;
    const isNew = latest !== undefined && latest.sentMs > this.trackersLastMs;
    if (isNew) this.trackersLastMs = latest.sentMs;
    return isNew && !this.open ? [{ ...latest, lostBefore: 0 }] : this.answers.splice(0);
  }

  /** Sends one probe to each of the link's targets. */
  probe(link: Link): void {
    const { binding, tracking, targets } = link.probed;
    const key = JSON.stringify([binding, tracking]);
    if (key !== this.open?.key) {
      this.rest();
      const prober = binding && unlessRefused(() => openProber(binding, tracking));
      if (!prober) return;
      this.open = { key, prober };
    }
    const { prober } = this.open;
    const round: Round = { sentMs: performance.now(), cancels: [] };
    this.forget(this.waiting.filter(({ sentMs }) => round.sentMs - sentMs > longestWaitMs).length);
    this.waiting.push(round);
    let answered = 0;
    const onAnswer = (): void => {
      const lostBefore = this.waiting.indexOf(round);
      if (++answered !== tracking.reliability || lostBefore < 0) return;
      this.answers.push({ sentMs: round.sentMs, roundTripMs: performance.now() - round.sentMs, lostBefore });
      this.forget(lostBefore + 1);
    };
    for (const { address, name } of targets) if (address) round.cancels.push(prober.send(address, name, onAnswer));
  }

  /** Closes the socket until the next probe. */
  rest(): void {
    this.forget(this.waiting.length);
    this.open?.prober.close?.();
    this.open = undefined;
    this.answers = [];
  }

  private forget(count: number): void {
    for (const { cancels } of this.waiting.splice(0, count)) for (const cancel of cancels) cancel();
  }
}
