// IPv4 addresses as plain numbers. Thousands are checked here, which the functions of `address.ts` would be slow for.
import { lengthOf, type Address, type Prefix } from "../../native/net/address.ts";

/** Both ends are included. */
export type Range = readonly [first: number, last: number];

export function toNumber(address: Address | Prefix): number {
  return address.split(/[./]/, 4).reduce((sum, part) => sum * 256 + Number(part), 0);
}

export function toAddress(value: number): Address {
  return [value >>> 24, (value >>> 16) & 0xff, (value >>> 8) & 0xff, value & 0xff].join(".") as Address;
}

export function rangeOf(value: Address | Prefix): Range {
  const size = 2 ** (32 - lengthOf(value));
  const first = Math.floor(toNumber(value) / size) * size;
  return [first, first + size - 1];
}

export function isWithin(ranges: readonly Range[], value: number): boolean {
  return ranges.some(([first, last]) => first <= value && value <= last);
}
