import { leastMtu } from "../../native/net/network.ts";
import { FlapDamping } from "./flap-damping.ts";

/** Shares of another path's MTU. A path becomes narrow below the first, and recovers at the second. */
const shares = { narrow: 0.75, recovered: 0.8 } as const;
const holdMs = 5000;

export function isMuchNarrower(mtu: number, otherMtu: number): boolean {
  return mtu < shares.narrow * otherMtu;
}

/** Whether one path counts as narrow: it carries much less than another path, or less than IPv4 requires. */
export class MtuVerdict {
  /** What the path carries, while it counts as narrow. */
  narrowMtu: number | undefined;
  private holdUntilMs = 0;
  private readonly damping = new FlapDamping(256);

  /** It does not carry what every IPv4 host may send. */
  get isBelowLeast(): boolean {
    return (this.narrowMtu ?? leastMtu) < leastMtu;
  }

  /** `widestMtu` is of the gateway's other paths, and undefined if none has a figure to go by. */
  review(mtu: number, widestMtu: number | undefined, nowMs: number): void {
    if (mtu < leastMtu || isMuchNarrower(mtu, widestMtu ?? 0)) {
      if (this.narrowMtu === undefined) {
        this.damping.onFault(nowMs);
        this.holdUntilMs = nowMs + holdMs * this.damping.factor;
      }
      this.narrowMtu = mtu;
    } else if (this.narrowMtu !== undefined && nowMs >= this.holdUntilMs) {
      const hasRecovered = widestMtu === undefined ? mtu > this.narrowMtu : mtu >= shares.recovered * widestMtu;
      this.narrowMtu = hasRecovered ? undefined : mtu;
      if (hasRecovered) this.damping.onRecovery(nowMs);
    }
  }
}
