import {
  contains,
  familyOf,
  fromBytes,
  hostOf,
  netmaskOf,
  networkOf,
  overlaps,
  parseAddress,
  parsePrefix,
  prefixFrom,
  toBytes,
  type Address,
  type Prefix,
} from "../../native/net/address.ts";
import type { AddressClause, AddressTerm, PortList } from "./match.ts";

function masked(address: Address, mask: Address): Address {
  const maskBytes = toBytes(mask);
  return fromBytes(Buffer.from(toBytes(address).map((byte, index) => byte & (maskBytes[index] ?? 0))));
}

function maskedTerm(written: Address, mask: Address, negated: boolean): AddressTerm {
  const address = masked(written, mask);
  const bits = [...toBytes(mask)].map((byte) => byte.toString(2).padStart(8, "0")).join("");
  return {
    address,
    mask,
    negated,
    prefix: bits.includes("01") ? undefined : prefixFrom(address, bits.lastIndexOf("1") + 1),
  };
}

export function termOf(prefix: Prefix, negated: boolean = false): AddressTerm {
  const network = networkOf(prefix);
  return { address: hostOf(network), mask: netmaskOf(prefix), negated, prefix: network };
}

/** An address, `address/length` or `address/mask`, perhaps after a `!`. */
export function parseTerm(text: string): AddressTerm | undefined {
  const negated = text.startsWith("!");
  const written = text.replace(/^!\s*/, "");
  const single = parseAddress(written);
  const prefix = single ? prefixFrom(single) : parsePrefix(written);
  if (prefix) return termOf(prefix, negated);
  const [address, mask, ...rest] = written.split("/").map(parseAddress);
  if (!address || !mask || rest.length > 0 || familyOf(address) !== familyOf(mask)) return undefined;
  return maskedTerm(address, mask, negated);
}

/** Leaves `negated` aside. */
export function covers(term: AddressTerm, address: Address): boolean {
  return familyOf(term.address) === familyOf(address) && masked(address, term.mask) === term.address;
}

/** False only if no address of the prefix can satisfy the clause. */
export function mayMatchWithin(clause: AddressClause, prefix: Prefix): boolean {
  const plain = clause.filter(({ negated }) => !negated);
  const mayCover = (term: AddressTerm): boolean =>
    familyOf(term.address) === familyOf(prefix) && overlaps(term.prefix ?? prefix, prefix);
  return plain.length === 0 || plain.some(mayCover);
}

/** True only if every address that satisfies the clause lies in one of the ranges. */
export function matchesOnlyWithin(clause: AddressClause, ranges: readonly Prefix[]): boolean {
  const plain = clause.filter(({ negated }) => !negated).map(({ prefix }) => prefix);
  return plain.length > 0 && plain.every((prefix) => prefix && ranges.some((range) => contains(range, prefix)));
}

export function describeTerm(term: AddressTerm): string {
  return `${term.negated ? "!" : ""}${term.prefix ?? `${term.address}/${term.mask}`}`;
}

/** `22`, `80,443`, `1024:2048` or `1024-2048`, perhaps after a `!`. A range may leave one end open. */
export function parsePorts(text: string): PortList | undefined {
  const ranges: PortList["ranges"] = [];
  for (const word of text
    .replace(/^!/, "")
    .trim()
    .split(/[\s,]+/)) {
    const [whole, first = "", separator, last = ""] = /^(\d*)([:-])?(\d*)$/.exec(word) ?? [];
    const range: [number, number] = separator
      ? [Number(first), last === "" ? 65535 : Number(last)]
      : [Number(first), Number(first)];
    if (!whole || whole === separator || range[0] > range[1] || range[1] > 65535) return undefined;
    ranges.push(range);
  }
  const merged: PortList["ranges"] = [];
  for (const [first, last] of ranges.sort((one, other) => one[0] - other[0])) {
    const previous = merged.at(-1);
    if (previous && first <= previous[1] + 1) previous[1] = Math.max(previous[1], last);
    else merged.push([first, last]);
  }
  return { ranges: merged, negated: text.startsWith("!") };
}

export function describePorts({ ranges, negated }: PortList): string {
  return (negated ? "!" : "") + ranges.map(([first, last]) => (first === last ? first : `${first}:${last}`)).join();
}
