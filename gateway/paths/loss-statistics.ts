// Whether counts of lost packets prove anything. The tests are repeated as packets come, so they are strict.

export interface Tally {
  sent: number;
  lost: number;
}

/** In standard deviations. */
const confidence = 3;
/** Less loss than this, or less of a difference, is not worth a move. */
const leastShare = 0.025;
/** What must be certain, of a path's loss and of the difference between two. */
const certainShare = { alone: 0.015, difference: 0.01 } as const;
/** A path is worse than another only if it loses this many times as much. */
export const leastRatio = 2;

export function lossShare({ sent, lost }: Tally): number {
  return sent > 0 ? Math.min(1, Math.max(0, lost / sent)) : 0;
}

/** Wilson's score interval, which holds for few losses too. */
function intervalOf(tally: Tally): { low: number; high: number } {
  if (tally.sent <= 0) return { low: 0, high: 1 };
  const share = lossShare(tally);
  const slack = confidence ** 2 / tally.sent;
  const middle = share + slack / 2;
  const spread = Math.sqrt(slack * share * (1 - share) + slack ** 2 / 4);
  return { low: (middle - spread) / (1 + slack), high: (middle + spread) / (1 + slack) };
}

/** A few losses in a row of very few packets are a burst, and say nothing of the link. */
const leastLost = 10;

export function isLossy(tally: Tally): boolean {
  return tally.lost >= leastLost && lossShare(tally) >= leastShare && intervalOf(tally).low >= certainShare.alone;
}

/** By Newcombe's interval for the difference of two shares. Both tallies must be of the same stretch of time. */
export function losesMore(one: Tally, other: Tally): boolean {
  const own = lossShare(one);
  const others = lossShare(other);
  const doubt = Math.hypot(own - intervalOf(one).low, intervalOf(other).high - others);
  const difference = own - others;
  return (
    isLossy(one) && own >= leastRatio * others && difference >= Math.max(leastShare, certainShare.difference + doubt)
  );
}
