// Whether counts of lost packets prove anything. The tests are repeated as packets come, so they are strict.

export interface LossCount {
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

export function lossShare({ sent, lost }: LossCount): number {
  return sent > 0 ? Math.min(1, Math.max(0, lost / sent)) : 0;
}

/** Wilson's score interval, which holds for few losses too. */
function intervalOf(count: LossCount): { low: number; high: number } {
  if (count.sent <= 0) return { low: 0, high: 1 };
  const share = lossShare(count);
  const slack = confidence ** 2 / count.sent;
  const middle = share + slack / 2;
  const spread = Math.sqrt(slack * share * (1 - share) + slack ** 2 / 4);
  return { low: (middle - spread) / (1 + slack), high: (middle + spread) / (1 + slack) };
}

/** A few losses in a row of very few packets are a burst, and say nothing of the link. */
const leastLost = 10;

/** Whether the path loses enough to be worth leaving, beyond chance. */
export function isLossy(count: LossCount): boolean {
  return count.lost >= leastLost && lossShare(count) >= leastShare && intervalOf(count).low >= certainShare.alone;
}

/**
 * Whether `one` loses much more than `other`, by Newcombe's interval for the difference of two shares. Both counts must
 * be of the same stretch of time.
 */
export function losesMore(one: LossCount, other: LossCount): boolean {
  const own = lossShare(one);
  const others = lossShare(other);
  const doubt = Math.hypot(own - intervalOf(one).low, intervalOf(other).high - others);
  const difference = own - others;
  return (
    isLossy(one) && own >= leastRatio * others && difference >= Math.max(leastShare, certainShare.difference + doubt)
  );
}
