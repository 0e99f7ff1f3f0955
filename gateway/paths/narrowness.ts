import { leastMtu } from "../../native/net/network.ts";
import { Relapses } from "./relapses.ts";

/** Of another path's MTU: below the first a path is narrow, and from the second it is no longer. */
const shares = { narrow: 0.75, recovered: 0.8 } as const;
const holdMs = 5000;

export function isMuchNarrower(mtu: number, otherMtu: number): boolean {
  return mtu < shares.narrow * otherMtu;
}

/** The verdict on one path's MTU. */
export class Narrowness {
  /** What the path carries, while it counts as narrow. */
  mtu: number | undefined;
  private holdUntilMs = 0;
  private readonly relapses = new Relapses(256);

  /** It does not carry what every IPv4 host may send. */
  get isBelowLeast(): boolean {
    return (this.mtu ?? leastMtu) < leastMtu;
  }

  /** `widestMtu` is of the gateway's other paths, and undefined if none has a figure to go by. */
  review(mtu: number, widestMtu: number | undefined, nowMs: number): void {
    if (mtu < leastMtu || isMuchNarrower(mtu, widestMtu ?? 0)) {
      if (this.mtu === undefined) {
        this.relapses.begin(nowMs);
        this.holdUntilMs = nowMs + holdMs * this.relapses.factor;
      }
      this.mtu = mtu;
    } else if (this.mtu !== undefined && nowMs >= this.holdUntilMs) {
      const hasRecovered = widestMtu === undefined ? mtu > this.mtu : mtu >= shares.recovered * widestMtu;
      this.mtu = hasRecovered ? undefined : mtu;
      if (hasRecovered) this.relapses.end(nowMs);
    }
  }
}
