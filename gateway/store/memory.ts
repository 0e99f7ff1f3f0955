import type { OthersModes } from "../../cnf/firewall/others.ts";
import type { Delegations } from "../../cnf/routing/delegation.ts";
import type { HostSetting } from "../../native/converge/state.ts";
import type { Address, Family, Prefix } from "../../native/net/address.ts";
import type { Allocations } from "../../native/net/allocator.ts";
import type { Claim } from "../../native/net/claim.ts";
import type { DeviceName } from "../../native/net/device-name.ts";
import type { Resource } from "../../native/parsing/resource.ts";
import type { TopologyOptions } from "../settings/topology.ts";
import type { Member } from "../slices/members.ts";
import type { IsolationMemory } from "../slices/namespaces.ts";
import type { GuardedRanges } from "../slices/topology/guarded.ts";

/** The last version of each input file that could be read. */
export interface SourceMemory {
  texts: ReadonlyMap<string, string>;
  files: ReadonlyMap<string, Resource[]>;
}

/** The role that a device had in an earlier plan. */
export interface PreviousRole {
  role: "wan" | "lan" | "slice";
  isAnnotated: boolean;
  /** The device has had an address of its own, not only one from a DHCP lease or a router advertisement. */
  hadAddress: boolean;
}

/** The state that one `resolveSite` hands to the next. It is stored as site.json. */
export interface SiteMemory {
  /** The last good version of each slice's configuration, and of each gateway with its Secret. */
  objects: ReadonlyMap<string, Resource[]>;
  identity: { cluster?: string; purpose?: string };
  nextHops: ReadonlyMap<string, Address>;
  members: readonly Member[];
  /** By slice, the subnets that `expose` and `reach` have been used with. */
  translated: ReadonlyMap<string, Prefix>;
  /** By slice, the last good `share`, `routes`, `allow` and the options that go with them. */
  topologies: ReadonlyMap<string, TopologyOptions>;
  guarded: readonly GuardedRanges[];
  isolated: IsolationMemory;
  /** Undefined if site.json was written without this field. Every LAN then counts as known to be a LAN. */
  roles?: ReadonlyMap<DeviceName, PreviousRole>;
  /**
   * The entries under `release` that have nothing more to release. They have no effect until they are removed and
   * listed again.
   */
  spentReleases: readonly DeviceName[];
  allocations: Allocations;
  /**
   * How to forward for devices that have no role. Recorded for each family in which we turned forwarding on, or found
   * it on.
   */
  othersModes: Partial<OthersModes>;
  /** The families whose default route in the main table was last seen on a WAN. */
  defaultsOnWans: readonly Family[];
  delegations: Delegations;
  /** On a plain host: the present LANs, and earlier ones that have not been released. */
  everLans: readonly DeviceName[];
}

/** What `cleanup` needs to restore the host. It is stored as host.json. */
export interface HostMemory {
  claim?: Claim;
  /** The values that sysctls and device options had before we changed them. */
  formerSettings: HostSetting[];
}

export const noSourceMemory: SourceMemory = { texts: new Map(), files: new Map() };
export const noSiteMemory: SiteMemory = {
  objects: new Map(),
  identity: {},
  nextHops: new Map(),
  members: [],
  translated: new Map(),
  topologies: new Map(),
  guarded: [],
  isolated: new Map(),
  roles: new Map(),
  spentReleases: [],
  allocations: {},
  othersModes: {},
  defaultsOnWans: [],
  delegations: new Map(),
  everLans: [],
};
export const noHostMemory: HostMemory = { formerSettings: [] };
