// Sets of whole numbers, such as ports or IPv4 addresses, as lists of ranges.
import { fromBytes, lengthOf, toBytes, type Address, type Prefix } from "./address.ts";

/** Both ends belong to it. */
export type Range = [first: number, last: number];
/** Sorted, and apart from each other. Empty holds nothing. */
export type Ranges = Range[];

export const lastIpv4 = 0xffff_ffff;

/** Sorts the ranges, and joins those that overlap or touch. */
export function joinRanges(ranges: readonly Range[]): Ranges {
  const joined: Ranges = [];
  for (const [first, last] of ranges.toSorted((one, other) => one[0] - other[0])) {
    const previous = joined.at(-1);
    if (previous && first <= previous[1] + 1) previous[1] = Math.max(previous[1], last);
    else joined.push([first, last]);
  }
  return joined;
}

/** The numbers from 0 to `most` that `ranges` does not hold. */
export function otherRanges(ranges: Ranges, most: number): Ranges {
  const starts = [0, ...ranges.map(([, last]) => last + 1)];
  return starts
    .map((first, index): Range => [first, (ranges[index]?.[0] ?? most + 1) - 1])
    .filter(([first, last]) => first <= last);
}

/** The numbers that both hold. */
export function commonRanges(one: Ranges, other: Ranges): Ranges {
  const most = Number.MAX_SAFE_INTEGER - 1;
  return otherRanges(joinRanges([...otherRanges(one, most), ...otherRanges(other, most)]), most);
}

export function inRanges(ranges: Ranges, value: number): boolean {
  return ranges.some(([first, last]) => first <= value && value <= last);
}

/** Whether they hold every number from 0 to `most`. */
export function isFullRange(ranges: Ranges, most: number): boolean {
  return ranges[0]?.[0] === 0 && ranges[0][1] === most;
}

export function ipv4Number(address: Address | Prefix): number {
  return toBytes(address).readUInt32BE();
}

export function ipv4Address(value: number): Address {
  const bytes = Buffer.alloc(4);
  bytes.writeUInt32BE(value);
  return fromBytes(bytes);
}

/** The addresses of IPv4 prefixes. */
export function rangesOfPrefixes(prefixes: readonly Prefix[]): Ranges {
  return joinRanges(
    prefixes.map((prefix): Range => {
      const count = 2 ** (32 - lengthOf(prefix));
      const first = ipv4Number(prefix) - (ipv4Number(prefix) % count);
      return [first, first + count - 1];
    }),
  );
}
