import type { OthersModes } from "../../cnf/firewall/others.ts";
import type { Delegations } from "../../cnf/routing/delegation.ts";
import type { HostSetting } from "../../native/converge/state.ts";
import type { Address, Family, Prefix } from "../../native/net/address.ts";
import type { Allocations } from "../../native/net/allocator.ts";
import type { Claim } from "../../native/net/claim.ts";
import type { DeviceName } from "../../native/net/device-name.ts";
import type { Resource } from "../../native/parsing/resource.ts";
import type { Member } from "../slices/members.ts";

/** The last version of each input file that could be read. */
export interface SourceMemory {
  texts: ReadonlyMap<string, string>;
  files: ReadonlyMap<string, Resource[]>;
}

export interface FormerRole {
  role: "wan" | "lan" | "slice";
  isAnnotated: boolean;
  /** One of its own, and not only a lease or an advertised one. */
  hadAddress: boolean;
}

/** What one plan hands to the next. */
export interface SiteMemory {
  /** The last good version of each slice's configuration, and of each gateway with its Secret. */
  objects: ReadonlyMap<string, Resource[]>;
  identity: { cluster?: string; purpose?: string };
  nextHops: ReadonlyMap<string, Address>;
  members: readonly Member[];
  /** By slice, the subnets that `expose` and `reach` have been used with. */
  translated: ReadonlyMap<string, Prefix>;
  /** Undefined in a state that was stored without them, where every LAN counts as known. */
  roles?: ReadonlyMap<DeviceName, FormerRole>;
  /** The entries under `release` that have nothing more to release. */
  spentReleases: readonly DeviceName[];
  allocations: Allocations;
  /** For each family that we have turned forwarding on in, or found it on. */
  othersModes: Partial<OthersModes>;
  /** The families whose default route in the main table was last seen on a WAN. */
  defaultsOnWans: readonly Family[];
  delegations: Delegations;
  /** A plain host's LANs, and those that were and have not been released. */
  everLans: readonly DeviceName[];
}

/** What `cleanup` needs to put the host back. */
export interface HostMemory {
  claim?: Claim;
  formerSettings: HostSetting[];
}

export const noSourceMemory: SourceMemory = { texts: new Map(), files: new Map() };
export const noSiteMemory: SiteMemory = {
  objects: new Map(),
  identity: {},
  nextHops: new Map(),
  members: [],
  translated: new Map(),
  roles: new Map(),
  spentReleases: [],
  allocations: {},
  othersModes: {},
  defaultsOnWans: [],
  delegations: new Map(),
  everLans: [],
};
export const noHostMemory: HostMemory = { formerSettings: [] };
