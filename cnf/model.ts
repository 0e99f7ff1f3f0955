import type { Address, Family, Prefix } from "../native/net/address.ts";
import type { DeviceName } from "../native/net/device-name.ts";
import type { Match } from "./match/match.ts";
import type { Thresholds, Tracking } from "./tracking/options.ts";

/** How a device's bytes are counted, and how many it may carry. */
export interface Allowance {
  /** The day of the month on which the count starts again. */
  startDay: number;
  budgetBytes?: number;
  warnPercent: number;
}

/** One address family of an uplink device, as an mwan3 interface is. */
export interface Wan {
  name: string;
  device: DeviceName;
  family: Family;
  /** A WAN that is not enabled is still filtered, but is neither probed nor used. */
  enabled: boolean;
  /** It has a next hop, and the settings list WANs without it. */
  unlisted: boolean;
  metered: boolean;
  allowance: Allowance;
  /** An IPv4 WAN's may be an IPv6 address (RFC 8950). */
  nextHop?: Address;
  /** The next hop was learnt from a default route, or is the link's peer. */
  learned: boolean;
  /** A point-to-point link, whose routes need no next hop. */
  direct: boolean;
  /** The sources that its provider routes to this site, and that are therefore not masqueraded. */
  routedPrefixes: Prefix[];
  /** Another device's address, which it sends from while it has none of its own. */
  borrowedAddress?: Address;
  /** In the default policy. */
  metric: number;
  /** The settings give the metric. Otherwise it is the WAN's place among the others. */
  isMetricGiven?: boolean;
  weight: number;
  uploadKbps?: number;
  downloadKbps?: number;
  /** With `adaptive`: the floor of both rates. */
  leastPercent?: number;
  tracking: Tracking;
}

/** A peer in a slice, as a way to the Internet. */
export interface ExitPeer {
  slice: string;
  name: string;
}

export interface NumberedWan extends Wan {
  /** Present for one of `MultiWan.exits`. Its `device` is only a name, as its tunnel changes with the active path. */
  peer?: ExitPeer;
  /** Gives its mark and its table. */
  number: number;
}

export const verdicts = ["unreachable", "blackhole", "default"] as const;
/** `default` is the main routing table. */
export type Verdict = (typeof verdicts)[number];

export interface Member {
  wan: NumberedWan;
  metric: number;
  weight: number;
}

export interface Policy {
  name: string;
  members: Member[];
  lastResort: Verdict;
  /** A member that fails these is used only when no other is left. */
  thresholds?: Thresholds;
  /** Present if the policy moves its connections off a WAN that it has left. It marks them as the policy's. */
  failbackNumber?: number;
  /** The policy of all that no rule matches. It prefers a WAN that fails its probes to none. */
  isDefault: boolean;
}

export interface PolicyRule {
  name: string;
  /** Where it was written. */
  place: string;
  match: Match;
  target: Policy | Verdict;
  sticky?: { timeoutSeconds: number; number: number };
}

/** The part of the model that stays the same when a rule or a policy is edited. */
export interface WanLinks {
  wans: NumberedWan[];
  /** The policies' members that are peers. Each has a mark and a table as a WAN does, but carries no tunnel. */
  exits: NumberedWan[];
  /** Their routes, but for default ones, outrank the policies as the main table's do. */
  bypassTables: number[];
  /** The families in which marks decide anything. */
  families: Family[];
}

/** Only `withRules` sets `rules`, as other fields follow from them. */
export interface MultiWan extends WanLinks {
  defaultPolicy: Policy;
  /** The named ones, used or not. */
  policies: Policy[];
  /** The first that matches wins. */
  rules: PolicyRule[];
  /** The default policy and those that a rule uses. */
  policiesInUse: Policy[];
  /** The families in which a rule matches everything, so that nothing is left for the default policy. */
  familiesCaughtWhole: Family[];
}

export interface PortOpening {
  protocol: "tcp" | "udp";
  port: number;
}

/** `suspected` moves what loses nothing by moving. `confirmed` has lasted long enough to end connections. */
export type Absence = "suspected" | "confirmed";

export interface LinkHealth {
  /** The device is there, with carrier, an address and a way out. */
  usable: boolean;
  /** Usable, and all the evidence agrees. */
  online: boolean;
  /** It works, but has flapped, and is not online until it has worked for a while. */
  isHeld: boolean;
  /** Why it is not online though its probes pass, if they stop at the next hop and the way beyond seems dead. */
  faultBeyond?: string;
  everAnswered: boolean;
  /** It has used up its `monthlyMegabytes`. That says nothing of whether it works. */
  isOverBudget?: boolean;
  /** `slicegate drain` has taken it out. It gets new connections only if no other WAN works. */
  isDrained?: boolean;
  /** Undefined while it works, and while it is only presumed not to. */
  absence?: Absence;
  /** How long it has been seen to work. Undefined while it is only presumed to. */
  provenForMs?: number;
  /** Why the link fails these thresholds, if it does. */
  faultBy(thresholds: Thresholds | undefined): string | undefined;
  /** Whether it has gone on failing them since it first did. */
  staysPoorBy(thresholds: Thresholds | undefined): boolean;
}
