import { bitCount, markWithin, type Claim, type Mark } from "../../native/net/claim.ts";
import { limits } from "../../native/parsing/limits.ts";
import type { Verdict } from "../model.ts";

/** A connection mark, as the verdicts' are. For a packet, a socket or a routing rule, pass it through `packetMark`. */
export function wanMark(claim: Claim, number: number): Mark {
  return markWithin(claim.wanMarkMask, number);
}

/** As in mwan3, the mask's three highest values are verdicts and not WANs. */
export function verdictMark(claim: Claim, verdict: Verdict): Mark {
  return markWithin(claim.wanMarkMask, { default: -1, unreachable: -2, blackhole: -3 }[verdict]);
}

export function mostWans(claim: Claim): number {
  return Math.min(limits.wans, 2 ** bitCount(claim.wanMarkMask) - 4);
}

export function mostFailbackPolicies(claim: Claim): number {
  return Math.min(255, 2 ** bitCount(claim.policyMarkMask) - 1);
}

/** The connection mark of what a policy has put on a WAN. */
export function placementMark(claim: Claim, wanNumber: number, failbackNumber: number | undefined): Mark {
  const wan = wanMark(claim, wanNumber);
  if (failbackNumber === undefined) return wan;
  const policy = markWithin(claim.policyMarkMask, failbackNumber);
  return { value: wan.value + policy.value, mask: wan.mask + policy.mask };
}

export function wanTable(claim: Claim, number: number): number {
  return claim.firstTable + number;
}

/** Holds the default route that stands in for the main table's. WANs are numbered from 1. */
export function hostTable(claim: Claim): number {
  return claim.firstTable;
}
