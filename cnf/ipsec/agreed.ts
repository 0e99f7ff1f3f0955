// What an SA's selectors take. A peer chooses them, so a range is never expanded into prefixes.
import {
  familyOf,
  hostOf,
  lengthOf,
  parseAddress,
  parsePrefix,
  widthOf,
  type Address,
  type Prefix,
} from "../../native/net/address.ts";
import { numberOf } from "./selectors.ts";

/** An SA's two ends, as strongSwan writes them: `192.0.2.0/24[tcp]` or `192.0.2.1..192.0.2.5`. */
export type AgreedSelectors = Record<"local" | "remote", string[]>;

/** The first address and the one after the last. IPv6 comes after all of IPv4. */
type Span = [bigint, bigint];

function spanOf(value: Address | Prefix): Span {
  const address = hostOf(value);
  const first = numberOf(address) + (familyOf(address) === 6 ? 1n << 128n : 0n);
  return [first, first + (1n << BigInt(widthOf(address) - lengthOf(value)))];
}

/** Returns a test of whether the selectors together hold all of a network. Protocols and ports are left aside. */
export function coverageOf(selectors: readonly string[]): (network: Address | Prefix) => boolean {
  const spans = selectors
    .flatMap((text): Span[] => {
      const ends = text
        .replace(/\[.*/, "")
        .split("..")
        .map((end) => parsePrefix(end) ?? parseAddress(end));
      const [first, last] = [ends[0], ends.at(-1)];
      return first && last ? [[spanOf(first)[0], spanOf(last)[1]]] : [];
    })
    .sort(([one], [other]) => Number(one - other));
  return (network) => {
    const [start, end] = spanOf(network);
    return spans.reduce((reached, [from, to]) => (from <= reached && to > reached ? to : reached), start) >= end;
  };
}
