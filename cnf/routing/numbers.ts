import { markWithin, type Claim, type Mark } from "../../native/values/claim.ts";

export function wanMark(claim: Claim, number: number): Mark {
  return markWithin(claim.wanMarkMask, number);
}

/** As in mwan3, the mask's highest values are verdicts and not WANs. */
export function unreachableMark(claim: Claim): Mark {
  return markWithin(claim.wanMarkMask, -2);
}

export function wanTable(claim: Claim, number: number): number {
  return claim.firstTable + number;
}
