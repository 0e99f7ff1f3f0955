// What the settings, an mwan3 file and the SDEWAN resources each say of multi-WAN routing, before names are resolved.
import type { Address, Family, Prefix } from "../native/net/address.ts";
import type { DeviceName } from "../native/net/device-name.ts";
import type { FieldPath, Origin } from "../native/parsing/origin.ts";
import type { Match } from "./match/match.ts";
import type { ExitPeer, Verdict } from "./model.ts";
import type { Thresholds, TrackingOptions } from "./tracking/options.ts";

/** A name that refers to something else, and where it stands. */
export interface Reference {
  name: string;
  origin: Origin;
  path: FieldPath;
}

/** A device under the settings' `wans`. */
export interface WanOptions {
  device: DeviceName;
  name?: string;
  enabled?: boolean;
  metered?: boolean;
  monthlyMegabytes?: number;
  monthlyWarnPercent?: number;
  monthStartDay?: number;
  nextHop?: Address[];
  routedPrefixes?: Prefix[];
  metric?: number;
  weight?: number;
  uploadKbps?: number;
  downloadKbps?: number;
  adaptive?: { minPercent: number };
  track?: TrackingOptions;
}

/** An mwan3 `interface` section. */
export interface InterfaceIntent extends Reference {
  family: Family;
  enabled: boolean;
  tracking: TrackingOptions;
  /** Its return moves connections home. */
  failback: boolean;
  /** These three are from the same file's `network` package: its interface there, and that one's default route. */
  logicalName?: string;
  nextHop?: Address;
  metric?: number;
}

/** An interface of OpenWrt's `network` package. */
export interface LogicalInterface {
  /** Its own name or, for an alias, that of the interface whose device it shares. */
  owner: string;
  isDisabled: boolean;
  device?: DeviceName;
  /** What `device` runs over, such as the Ethernet port under a PPPoE session. */
  lowerDevices: DeviceName[];
  /** Why the file tells no device, as part of a sentence. */
  doubt?: string;
  /** The usual name of a modem's device. It can be relied on only if the file has no other modem. */
  guess?: DeviceName;
  isSoleModem?: boolean;
}

export interface MemberIntent extends Reference {
  /** Present if the member is a peer, and not a WAN. */
  peer?: ExitPeer;
  /** Undefined is each family that the name stands for. */
  family?: Family;
  metric: number;
  weight: number;
}

export interface PolicyIntent extends Reference {
  members: MemberIntent[];
  lastResort: Verdict;
  thresholds?: Thresholds;
  failback?: boolean;
}

export interface RuleIntent extends Reference {
  match: Match;
  /** Where its ports stand, for saying that they need a protocol. */
  portsPath: FieldPath;
  sourceInterface?: Reference;
  addressSet?: Reference;
  /** A policy or a verdict. */
  policy: Reference;
  stickySeconds?: number;
}

export interface RoutingIntent {
  interfaces: InterfaceIntent[];
  logicalInterfaces: ReadonlyMap<string, LogicalInterface>;
  policies: PolicyIntent[];
  rules: RuleIntent[];
  addressSets: ReadonlyMap<string, Prefix[]>;
  bypassTables: number[];
}

export const noIntent: RoutingIntent = {
  interfaces: [],
  logicalInterfaces: new Map(),
  policies: [],
  rules: [],
  addressSets: new Map(),
  bypassTables: [],
};

/** Earlier sources win: their rules come first, and hide a later source's policy, rule or set of the same name. */
export function mergeIntents(sources: readonly RoutingIntent[]): RoutingIntent {
  const visible = <Item extends Reference>(pick: (source: RoutingIntent) => Item[]): Item[] =>
    sources.flatMap((source, index) => {
      const hidden = new Set(
        sources
          .slice(0, index)
          .flatMap(pick)
          .map(({ name }) => name),
      );
      return pick(source).filter(({ name }) => !hidden.has(name));
    });
  return {
    interfaces: sources.flatMap(({ interfaces }) => interfaces),
    logicalInterfaces: new Map(sources.flatMap(({ logicalInterfaces }) => [...logicalInterfaces])),
    policies: visible(({ policies }) => policies),
    rules: visible(({ rules }) => rules),
    addressSets: new Map(sources.toReversed().flatMap(({ addressSets }) => [...addressSets])),
    bypassTables: [...new Set(sources.flatMap(({ bypassTables }) => bypassTables))],
  };
}
