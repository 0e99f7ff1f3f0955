// Other programs' packet filters, as far as it takes to tell whether they drop a kind of traffic.
import {
  contains,
  familyOf,
  isPrivate,
  isSpecial,
  overlaps,
  parseAddress,
  parsePrefix,
  prefixFrom,
  type Family,
  type Prefix,
} from "../net/address.ts";
import type { Backend } from "./programs.ts";

export interface Flow {
  hook: "forward" | "input";
  family: Family;
  /** The input and output devices. An empty name stands for a device that no rule names. */
  from: string;
  to: string;
  /** Undefined is anywhere on the internet. */
  source?: Prefix;
  destination?: Prefix;
  /** "icmp" stands for an echo reply. */
  protocol: "tcp" | "udp" | "icmp";
  port?: number;
  state: "new" | "established" | "untracked";
}

/** Undefined if it cannot be told. */
export type Truth = boolean | undefined;
export type Condition = (flow: Flow) => Truth;
export type Verdict = "accept" | "drop" | "return" | { chain: string; comesBack: boolean };

export interface FilterRule {
  conditions: Condition[];
  verdict: Verdict;
}

export interface FilterChain {
  name: string;
  hook?: string;
  policy?: "accept" | "drop";
  /** Only those with a verdict. */
  rules: FilterRule[];
}

export interface FilterTable {
  family: string;
  name: string;
  /** Set if iptables manages it. */
  backend?: Backend;
  chains: Map<string, FilterChain>;
}

export const unreadable: Condition = () => undefined;

export function negated(condition: Condition): Condition {
  return (flow) => {
    const truth = condition(flow);
    return truth === undefined ? undefined : !truth;
  };
}

export function anyOf(conditions: readonly Condition[]): Condition {
  return (flow) => {
    const truths = conditions.map((condition) => condition(flow));
    return truths.includes(true) || (truths.includes(undefined) ? undefined : false);
  };
}

/** A pattern that ends in `*` or `+` names all devices that start so. */
export function onDevice(side: "from" | "to", pattern: string): Condition {
  return (flow) => (/[*+]$/.test(pattern) ? flow[side].startsWith(pattern.slice(0, -1)) : flow[side] === pattern);
}

export function inPrefix(side: "source" | "destination", text: string): Condition {
  const address = parseAddress(text);
  const prefix = address ? prefixFrom(address) : parsePrefix(text);
  if (!prefix) return unreadable;
  return ({ family, [side]: range }) => {
    if (familyOf(prefix) !== family) return false;
    if (!range) return isPrivate(prefix) || isSpecial(prefix) ? false : undefined;
    return contains(prefix, range) || (overlaps(prefix, range) ? undefined : false);
  };
}

export function ofProtocol(name: string): Condition {
  return ({ protocol }) => protocol === name || name === "all";
}

export function toPorts(first: number, last: number = first): Condition {
  return ({ port }) => port !== undefined && port >= first && port <= last;
}

export function inState(name: string): Condition {
  return ({ state }) => state === name.toLowerCase();
}

export function toAddressType(type: string): Condition {
  return ({ hook }) => type.toLowerCase() === (hook === "input" ? "local" : "unicast");
}
