import { isIP } from "node:net";
import IPCIDR from "ip-cidr";

declare const checked: unique symbol;
/** An IP address in its one canonical spelling, so that equal addresses are equal strings. */
export type Address = string & { readonly [checked]: "address" };
/** `address/length`, canonical. Host bits may be set, as in a device's address; `networkOf` clears them. */
export type Prefix = string & { readonly [checked]: "prefix" };
export type Family = 4 | 6;

export const families: readonly Family[] = [4, 6];

export function parseAddress(text: string): Address | undefined {
  // isIP refuses forms that ip-cidr would guess at, such as leading zeros. But it accepts a zone (`%eth0`), which none
  // of our kernel calls takes.
  if (isIP(text) === 0 || text.includes("%")) return undefined;
  if (isIP(text) === 4) return text as Address;
  return canonicalIpv6(text);
}

/**
 * Uses the URL parser, which writes IPv6 as RFC 5952 asks and never with a dotted quad at the end. ip-cidr throws on
 * some of those.
 */
function canonicalIpv6(text: string): Address {
  return new URL(`http://[${text}]`).hostname.slice(1, -1) as Address;
}

export function parsePrefix(text: string): Prefix | undefined {
  const [, host = "", length = ""] = /^(.+)\/(\d{1,3})$/.exec(text) ?? [];
  const address = parseAddress(host);
  return address && Number(length) <= widthOf(address) ? prefixFrom(address, Number(length)) : undefined;
}

/** Parses a prefix that is a constant in the source. Throws if it is invalid. */
export function knownPrefix(text: string): Prefix {
  const prefix = parsePrefix(text);
  if (!prefix) throw new TypeError(`not a prefix: ${text}`);
  return prefix;
}

export function familyOf(value: Address | Prefix): Family {
  return value.includes(":") ? 6 : 4;
}

export function widthOf(value: Address | Prefix): number {
  return familyOf(value) === 4 ? 32 : 128;
}

export function prefixFrom(address: Address, length: number = widthOf(address)): Prefix {
  return `${address}/${length}` as Prefix;
}

export function hostOf(value: Address | Prefix): Address {
  const slash = value.indexOf("/");
  return (slash < 0 ? value : value.slice(0, slash)) as Address;
}

export function lengthOf(value: Address | Prefix): number {
  const slash = value.indexOf("/");
  return slash < 0 ? widthOf(value) : Number(value.slice(slash + 1));
}

export function everything(family: Family): Prefix {
  return (family === 4 ? "0.0.0.0/0" : "::/0") as Prefix;
}

export function toBytes(value: Address | Prefix): Buffer {
  const host = hostOf(value);
  if (familyOf(host) === 4) return Buffer.from(host.split(".").map(Number));
  const digits = BigInt(`0b${new IPCIDR(`${host}/128`).address.binaryZeroPad()}`).toString(16);
  return Buffer.from(digits.padStart(32, "0"), "hex");
}

export function fromBytes(bytes: Buffer): Address {
  if (bytes.length === 4) return bytes.join(".") as Address;
  return canonicalIpv6(bytes.toString("hex").replace(/(.{4})(?!$)/g, "$1:"));
}

/** A prefix's addresses, as numbers. */
interface Span {
  family: Family;
  first: bigint;
  last: bigint;
}

/** Caches `spanOf`. Each pass compares the same few hundred addresses, and parsing them would be most of its work. */
const spans = new Map<string, Span>();
const maxSpans = 4096;

function spanOf(value: Address | Prefix): Span {
  const known = spans.get(value);
  if (known) return known;
  if (spans.size >= maxSpans) spans.clear();
  const hostMask = (1n << BigInt(widthOf(value) - lengthOf(value))) - 1n;
  const last = BigInt(`0x${toBytes(value).toString("hex")}`) | hostMask;
  const span = { family: familyOf(value), first: last - hostMask, last };
  spans.set(value, span);
  return span;
}

/** The address that lies `offset` after the first of the prefix. */
export function addressAt(prefix: Prefix, offset: number): Address {
  const value = spanOf(prefix).first + BigInt(offset);
  if (familyOf(prefix) === 4)
    return [24, 16, 8, 0].map((shift) => (Number(value) >>> shift) & 0xff).join(".") as Address;
  return fromBytes(Buffer.from(value.toString(16).padStart(widthOf(prefix) / 4, "0"), "hex"));
}

/** Returns the address that has the same place in `to` as this one has in `from`. */
export function mapAddress(address: Address, from: Prefix, to: Prefix): Address {
  return addressAt(to, Number(spanOf(address).first - spanOf(from).first));
}

export function networkOf(prefix: Prefix): Prefix {
  return prefixFrom(addressAt(prefix, 0), lengthOf(prefix));
}

export function netmaskOf(prefix: Prefix): Address {
  return addressAt(prefixFrom(fromBytes(Buffer.alloc(widthOf(prefix) / 8, 0xff)), lengthOf(prefix)), 0);
}

export function contains(outer: Prefix, inner: Address | Prefix): boolean {
  const whole = spanOf(outer);
  const part = spanOf(inner);
  return whole.family === part.family && whole.first <= part.first && part.last <= whole.last;
}

export function overlaps(one: Prefix, other: Prefix): boolean {
  return contains(one, other) || contains(other, one);
}

export function anyOverlap(some: readonly Prefix[], others: readonly Prefix[]): boolean {
  return some.some((one) => others.some((other) => overlaps(one, other)));
}

export function isWithin(ranges: readonly Prefix[], value: Address | Prefix): boolean {
  return ranges.some((range) => contains(range, value));
}

/** Returns the networks, sorted, without those that lie inside another. nftables refuses a set whose ranges overlap. */
export function outermost(prefixes: readonly Prefix[]): Prefix[] {
  const keyed = prefixes.map(networkOf).map((prefix) => {
    const key = `${familyOf(prefix)}${toBytes(prefix).toString("hex")}${String(lengthOf(prefix)).padStart(3)}`;
    return { prefix, key };
  });
  const kept: Prefix[] = [];
  for (const { prefix } of keyed.sort((one, other) => (one.key < other.key ? -1 : 1))) {
    const last = kept.at(-1);
    if (!last || !contains(last, prefix)) kept.push(prefix);
  }
  return kept;
}

/** The fewest prefixes that cover `whole` and none of the holes. */
export function without(whole: Prefix, holes: readonly Prefix[]): Prefix[] {
  const inside = holes.filter((hole) => overlaps(whole, hole));
  if (inside.length === 0) return [networkOf(whole)];
  if (inside.some((hole) => contains(hole, whole))) return [];
  const length = lengthOf(whole) + 1;
  const halves = [0, 2 ** (widthOf(whole) - length)].map((offset) => prefixFrom(addressAt(whole, offset), length));
  return halves.flatMap((half) => without(half, inside));
}

function within(...ranges: string[]): (value: Address | Prefix) => boolean {
  const prefixes = ranges.map(knownPrefix);
  return (value) => prefixes.some((range) => contains(range, value));
}

export const privateRanges = ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16"].map(knownPrefix);
export const isPrivate = within(...privateRanges);
export const isUniqueLocal = within("fc00::/7");
export const isGlobalIpv6 = within("2000::/3");
export const isLinkLocal = within("169.254.0.0/16", "fe80::/10");
/** Whether it is unspecified, loopback, multicast or broadcast, and so cannot be the address of another machine. */
export const isSpecial = within("0.0.0.0/8", "127.0.0.0/8", "224.0.0.0/3", "::/127", "ff00::/8");
