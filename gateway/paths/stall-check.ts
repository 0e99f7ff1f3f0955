import { underlayKey, type Underlay } from "./underlay.ts";

/**
 * The wait for an answer, beside four round trips. It must be under 3 s, when a client dials again and ends the trial.
 */
const stalledMs = 2000;
/** Longer than a client ever waits before it tries its home again. */
const memoryMs = 3_600_000;

/** Sends one packet of the path's full MTU. */
export type SendFullSize = (onAnswer: () => void) => void;

interface Trial {
  underlay: Underlay;
  upSinceMs: number;
  sentMs: number;
  isOpen: boolean;
}

/**
 * Tries one full-size packet on a TCP path before traffic returns to it. On an underlay that is too narrow, that packet
 * stalls the connection and the path goes down again while it is still empty.
 */
export class StallCheck {
  private trial: Trial | undefined;
  private readonly stalls = new Map<string, { underlay: Underlay; atMs: number }>();

  /** The underlays whose last trial stalled. The path may run elsewhere by now. */
  get stalled(): Underlay[] {
    return [...this.stalls.values()].map(({ underlay }) => underlay);
  }

  /** Does nothing if the path has been tried since it came up. */
  begin(underlay: Underlay, upSinceMs: number, send: SendFullSize, nowMs: number): void {
    if (this.trial?.upSinceMs === upSinceMs) return;
    const trial: Trial = { underlay, upSinceMs, sentMs: nowMs, isOpen: true };
    this.trial = trial;
    send(() => {
      trial.isOpen = false;
      this.stalls.delete(underlayKey(underlay));
    });
  }

  /** `connectedMs` is undefined while the tunnel is not connected. A connection that ends early proves nothing. */
  review(connectedMs: number | undefined, roundTripMs: number, nowMs: number): void {
    for (const [key, { atMs }] of this.stalls) if (nowMs - atMs > memoryMs) this.stalls.delete(key);
    const { trial } = this;
    if (!trial?.isOpen) return;
    if ((connectedMs ?? Infinity) > trial.sentMs) trial.isOpen = false;
    else if (nowMs - trial.sentMs > stalledMs + 4 * roundTripMs)
      this.stalls.set(underlayKey(trial.underlay), { underlay: trial.underlay, atMs: nowMs });
  }
}
