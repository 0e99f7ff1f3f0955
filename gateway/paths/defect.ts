import { leastMtu } from "../../native/net/network.ts";

/** Something that is wrong with a path that works. */
export interface Defect {
  kind: "threshold" | "lossy" | "narrow";
  reason: string;
  /** Enough to leave for a metered or a slow WAN. */
  isSevere: boolean;
  /** Ranks defects. It is the share of packets lost or, for another kind, a share that would be about as bad. */
  harm: number;
}

export function thresholdDefect(reason: string): Defect {
  return { kind: "threshold", reason, isSevere: true, harm: 0.5 };
}

export function lossDefect(share: number): Defect {
  const reason = `it loses about ${Math.round(100 * share)} % of its packets`;
  return { kind: "lossy", reason, isSevere: false, harm: share };
}

export function mtuDefect(mtu: number): Defect {
  const isSevere = mtu < leastMtu;
  return { kind: "narrow", reason: `it drops packets of more than ${mtu} bytes`, isSevere, harm: isSevere ? 1 : 0.01 };
}
