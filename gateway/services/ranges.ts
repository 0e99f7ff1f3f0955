// IPv4 addresses as plain numbers. Thousands are checked here, which the functions of `address.ts` would be slow for.
import { lengthOf, type Address, type Prefix } from "../../native/net/address.ts";

const zeroCode = "0".charCodeAt(0);

/** Both ends are included. */
export type Range = readonly [first: number, last: number];

/** It reads the digits itself, as splitting the text takes several times as long. */
export function toNumber(address: Address | Prefix): number {
  let [sum, part] = [0, 0];
  for (let at = 0; at < address.length && address[at] !== "/"; at++) {
    if (address[at] === ".") {
      sum = sum * 256 + part;
      part = 0;
    } else part = part * 10 + address.charCodeAt(at) - zeroCode;
  }
  return sum * 256 + part;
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
