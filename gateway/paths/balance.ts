// Which paths share balanced flows, and how many each gets. Pure functions of plain values.
import { distinct } from "../../native/collections/diff.ts";

/** One end of a path, as `balance` sees it. */
export interface PathEnd {
  /** Equal for two paths that have the same WAN at this end. */
  wan: number | string;
  /** Only the paths with the lowest sum of their two ends' tiers share the flows. */
  tier: number;
  weight: number;
  /** In the direction from this site to the peer. */
  rateKbps?: number;
  /** The rate is that of the other direction, which is only a hint at the proportions. */
  isRateGuessed?: boolean;
}

export interface BalancePath {
  own: PathEnd;
  peer: PathEnd;
}

/** Returns the paths of the best tier. Of those with the same WANs at both ends, which gain nothing, only the first. */
export function balanceMembers<Path extends BalancePath>(paths: readonly Path[]): Path[] {
  const tierOf = ({ own, peer }: Path): number => own.tier + peer.tier;
  const best = Math.min(...paths.map(tierOf));
  const wansOf = ({ own, peer }: Path): string => `${own.wan} ${peer.wan}`;
  const members = paths.filter((path) => tierOf(path) === best);
  return members.filter((path) => members.find((other) => wansOf(other) === wansOf(path)) === path);
}

/** Each path's part of its WAN's rate. Undefined if a rate is missing, or if one WAN has all paths and so favours none. */
function ratesAt(ends: readonly PathEnd[]): number[] | undefined {
  if (distinct(ends.map(({ wan }) => wan)).length < 2) return undefined;
  const rates = ends.map(({ wan, rateKbps = 0 }) => rateKbps / ends.filter((other) => other.wan === wan).length);
  return rates.includes(0) ? undefined : rates;
}

/** Returns the members' proportions: by their WANs' weights if those differ, else by the lower of the two ends' rates. */
export function balanceWeights(members: readonly BalancePath[]): number[] {
  const weights = members.map(({ own, peer }) => own.weight * peer.weight);
  if (distinct(weights).length > 1) return weights;
  const ownRates = ratesAt(members.map(({ own }) => own));
  const peerRates = ratesAt(members.map(({ peer }) => peer));
  if (!ownRates || !peerRates) return ownRates ?? peerRates ?? weights;
  if (members.some(({ peer }) => peer.isRateGuessed)) return ownRates;
  return ownRates.map((rate, index) => Math.min(rate, peerRates[index] ?? rate));
}

/** Shares `count` out in proportion, by the largest remainders. */
function quotasOf<Key>(weights: ReadonlyMap<Key, number>, count: number): Map<Key, number> {
  const total = [...weights.values()].reduce((sum, weight) => sum + weight, 0);
  const exact = [...weights].map(([key, weight]) => ({ key, share: (count * weight) / total }));
  const left = count - exact.reduce((sum, { share }) => sum + Math.floor(share), 0);
  const byRemainder = exact.toSorted((one, other) => (other.share % 1) - (one.share % 1));
  return new Map(byRemainder.map(({ key, share }, place) => [key, Math.floor(share) + (place < left ? 1 : 0)]));
}

/**
 * Gives `count` buckets to the keys of `weights`, in proportion. Each of `wishes` has a key for each bucket, and they are
 * granted in order while that key has room. With the former keys among them, as few flows move as can.
 */
export function assignBuckets<Key>(
  wishes: readonly (readonly (Key | undefined)[])[],
  weights: ReadonlyMap<Key, number>,
  count: number,
): (Key | undefined)[] {
  const room = quotasOf(weights, count);
  const take = (key: Key | undefined): Key | undefined => {
    const left = key === undefined ? 0 : (room.get(key) ?? 0);
    if (key === undefined || left === 0) return undefined;
    room.set(key, left - 1);
    return key;
  };
  let buckets = Array<Key | undefined>(count).fill(undefined);
  for (const wish of wishes) buckets = buckets.map((key, bucket) => key ?? take(wish[bucket]));
  return buckets.map((key) => key ?? take([...room].find(([, left]) => left > 0)?.[0]));
}
