import type { HostSetting } from "../../native/converge/state.ts";
import type { Address } from "../../native/values/address.ts";
import type { Allocations } from "../../native/values/allocator.ts";
import type { Claim } from "../../native/values/claim.ts";
import type { DeviceName } from "../../native/values/device-name.ts";
import type { Resource } from "../../native/values/resource.ts";

/** The last version of each input file that could be read. */
export interface SourceMemory {
  texts: ReadonlyMap<string, string>;
  files: ReadonlyMap<string, Resource[]>;
}

/** What one plan hands to the next. */
export interface SiteMemory {
  /** The last good version of each slice's configuration, and of each gateway with its Secret. */
  objects: ReadonlyMap<string, Resource[]>;
  identity: { cluster?: string; purpose?: string };
  nextHops: ReadonlyMap<string, Address>;
  /** By slice. */
  attachments: ReadonlyMap<string, DeviceName>;
  allocations: Allocations;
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
  attachments: new Map(),
  allocations: {},
};
export const noHostMemory: HostMemory = { formerSettings: [] };
