// Subnets, ranges and pools, as strongSwan's configuration writes them.
import {
  familyOf,
  fromBytes,
  lengthOf,
  networkOf,
  parseAddress,
  parsePrefix,
  prefixFrom,
  toBytes,
  type Address,
  type Prefix,
} from "../../native/net/address.ts";
import { protocolNumbers } from "../match/match.ts";
import type { AddressPool, Selector } from "./model.ts";

/** A subnet with a shorter prefix stands for the whole Internet. */
const widestSiteLength = 8;
const protocols = new Map<string, number>([...Object.entries(protocolNumbers), ["", 0], ["%any", 0]]);

export function isWide(subnet: Prefix): boolean {
  return lengthOf(subnet) < widestSiteLength;
}

export function numberOf(address: Address): bigint {
  return BigInt(`0x${toBytes(address).toString("hex")}`);
}

/** The fewest prefixes that hold exactly these addresses. */
function coverRange(first: Address, last: Address): Prefix[] {
  const bytes = toBytes(first).length;
  const end = numberOf(last) + 1n;
  const prefixes: Prefix[] = [];
  for (let start = numberOf(first); start < end;) {
    let bits = 0n;
    while (start % (2n << bits) === 0n && start + (2n << bits) <= end) bits++;
    const address = fromBytes(Buffer.from(start.toString(16).padStart(2 * bytes, "0"), "hex"));
    prefixes.push(prefixFrom(address, 8 * bytes - Number(bits)));
    start += 1n << bits;
  }
  return prefixes;
}

/** Parses an address, a subnet or FROM-TO. Host bits are ignored, as by strongSwan. */
export function parseAddresses(text: string): Prefix[] | undefined {
  const prefix = parsePrefix(text);
  if (prefix) return [networkOf(prefix)];
  const ends = text.split("-").map(parseAddress);
  const [first, last] = [ends[0], ends.at(-1)];
  if (!first || !last || ends.length > 2 || familyOf(first) !== familyOf(last)) return undefined;
  const prefixes = coverRange(first, last);
  return prefixes.length > 0 ? prefixes : undefined;
}

/** Returns `[PROTOCOL/PORT]` in numbers, or nothing if it narrows nothing. */
function parseService(text: string): string | undefined {
  const [whole, name = "", first, last] = /^(\w*|%any)(?:\/(?:%any|(\d{1,5})(?:-(\d{1,5}))?))?$/.exec(text) ?? [];
  const protocol = protocols.get(name) ?? (/^\d+$/.test(name) ? Number(name) : Infinity);
  const ports = [first, last].filter((port) => port !== undefined).map(Number);
  const isOrdered = (ports[0] ?? 0) <= (ports.at(-1) ?? 0);
  if (whole === undefined || protocol > 255 || !isOrdered || ports.some((port) => port > 65535)) return undefined;
  if (ports.length === 0) return protocol === 0 ? "" : `[${protocol}]`;
  return `[${protocol}/${ports.join("-")}]`;
}

/** Taken for one host, as strongSwan takes it, a network without its length would leave the rest in clear text. */
export function lacksLength(text: string): boolean {
  return /(\.0|::)$/.test(parseAddress(text) ?? "");
}

/** Parses one word of `local_subnet` or `remote_subnet`, which may end in `[protocol/port]`. */
export function parseSelectors(word: string): Selector[] | undefined {
  const [, addresses = "", written = ""] = /^([^[]*)(?:\[(.*)\])?$/.exec(word.toLowerCase()) ?? [];
  const service = parseService(written);
  if (service === undefined || lacksLength(addresses)) return undefined;
  return parseAddresses(addresses)?.map((subnet) => ({ subnet, text: `${subnet}${service}` }));
}

/** A pool is named for its addresses, so tunnels that state the same one share its leases. */
export function parsePool(word: string): AddressPool | undefined {
  const subnets = parseAddresses(word);
  if (!subnets || subnets.some(isWide)) return undefined;
  const text = parsePrefix(word) ?? word.split("-").map(parseAddress).join("-");
  return { name: `pool-${text.replace(/[^\w-]/g, "_")}`, text, subnets };
}
