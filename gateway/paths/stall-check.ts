import type { Address } from "../../native/net/address.ts";

/** Beside four round trips. A client dials again after 3 s, which ends the trial. */
const stalledMs = 2000;
/** Longer than a client ever waits before it tries its home again. */
const memoryMs = 3_600_000;

/** A WAN's number and, at a client, the server's address. */
export interface StallWay {
  wan: number | undefined;
  address: Address | undefined;
}

/** Sends one packet of the path's full MTU. */
export type SendFullSize = (onAnswer: () => void) => void;

function keyOf({ wan, address }: StallWay): string {
  return `${wan ?? ""} ${address ?? ""}`;
}

/**
 * Tries one full-size packet on a TCP path before traffic returns to it. On an underlay that is too narrow, that packet
 * stalls the connection and the path goes down again while it is still empty.
 */
export class StallCheck {
  private trial: { way: StallWay; upSinceMs: number; sentMs: number; isOpen: boolean } | undefined;
  private readonly stalls = new Map<string, { way: StallWay; atMs: number }>();

  /** The ways whose last trial stalled. The path may run elsewhere by now. */
  get stalledWays(): StallWay[] {
    return [...this.stalls.values()].map(({ way }) => way);
  }

  /** Does nothing if the path has been tried since it came up. */
  begin(way: StallWay, upSinceMs: number, send: SendFullSize, nowMs: number): void {
    if (this.trial?.upSinceMs === upSinceMs) return;
    const trial = (this.trial = { way, upSinceMs, sentMs: nowMs, isOpen: true as boolean });
    send(() => {
      trial.isOpen = false;
      this.stalls.delete(keyOf(way));
    });
  }

  /** `connectedMs` is undefined while the tunnel is not connected. A connection that ends early proves nothing. */
  review(connectedMs: number | undefined, roundTripMs: number, nowMs: number): void {
    for (const [key, { atMs }] of this.stalls) if (nowMs - atMs > memoryMs) this.stalls.delete(key);
    const { trial } = this;
    if (!trial?.isOpen) return;
    if ((connectedMs ?? Infinity) > trial.sentMs) trial.isOpen = false;
    else if (nowMs - trial.sentMs > stalledMs + 4 * roundTripMs)
      this.stalls.set(keyOf(trial.way), { way: trial.way, atMs: nowMs });
  }
}
