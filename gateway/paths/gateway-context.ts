import { isSameData } from "../../native/collections/incremental.ts";
import type { Network } from "../../native/net/network.ts";
import type { Keyring } from "../credentials/keyring.ts";
import type { PathOptions } from "../settings/paths.ts";
import type { Peer } from "./peer.ts";
import { isDrainedCost, isOverBudgetCost } from "./report.ts";
import { othersUp, type TrackedPath } from "./tracked-path.ts";
import { areAlike, type Uplinks } from "./uplinks.ts";

/** What all gateways of a site share. */
export interface SiteContext {
  options: PathOptions;
  uplinks: Uplinks;
  devices: Network["devices"];
  /** How often one of our WANs has come back online. */
  wanReturns: number;
  /** See `PathPorts.canRedirect`. */
  canRedirect: boolean | undefined;
  /** See `PathPorts.canHash`. */
  canHash: boolean;
}

/** Whether a gateway would decide the same in both. Devices that have been read anew count as changed. */
export function isSameContext(one: SiteContext, other: SiteContext): boolean {
  const rest = (context: SiteContext): object => ({ ...context, devices: undefined, uplinks: undefined });
  return one.devices === other.devices && areAlike(one.uplinks, other.uplinks) && isSameData(rest(one), rest(other));
}

/** What the parts of `GatewayPaths` read of it. */
export interface GatewayContext {
  readonly site: SiteContext;
  /** In order of their ids. */
  readonly paths: readonly TrackedPath[];
  /** The path that carries the traffic. */
  readonly active: TrackedPath | undefined;
  readonly peer: Peer;
  readonly ring: Keyring;
}

export function isMetered({ site }: GatewayContext, path: TrackedPath): boolean {
  return path.uplink(site.uplinks)?.wan?.metered === true;
}

export function isMeteredAtEitherEnd(gateway: GatewayContext, path: TrackedPath): boolean {
  return isMetered(gateway, path) || gateway.peer.lastReportOn(path.path.port)?.metered === true;
}

export function isOverBudgetAtEitherEnd({ site, peer }: GatewayContext, path: TrackedPath): boolean {
  const cost = peer.lastReportOn(path.path.port)?.cost ?? 0;
  return path.uplink(site.uplinks)?.isOverBudget === true || isOverBudgetCost(cost);
}

export function isDrainedAtEitherEnd({ site }: GatewayContext, path: TrackedPath): boolean {
  return path.uplink(site.uplinks)?.isDrained === true || isDrainedCost(path.atPeer?.cost ?? 0);
}

/** What traffic on the path costs. Each flag is set if it holds at either end. */
export function meteringOf(gateway: GatewayContext, path: TrackedPath): { isMetered: boolean; isOverBudget: boolean } {
  return { isMetered: isMeteredAtEitherEnd(gateway, path), isOverBudget: isOverBudgetAtEitherEnd(gateway, path) };
}

/** Its WAN has no carrier, or cannot be used for another reason. */
export function isCutOff({ site }: GatewayContext, path: TrackedPath): boolean {
  return path.uplink(site.uplinks)?.isUsable === false;
}

/** Ranks paths by the traffic that they may carry: 0 is all of the slice's, and a higher one is a part of a lower one's. */
function restrictionOf(gateway: GatewayContext, path: TrackedPath): number {
  if (isOverBudgetAtEitherEnd(gateway, path)) return 2;
  return Number(isMeteredAtEitherEnd(gateway, path) && shunsMetered(path));
}

export function shunsMetered({ path }: TrackedPath): boolean {
  return path.slice.classes.some(({ onMetered }) => onMetered === "never");
}

/** The other paths that are up, and may carry all that this one does. For one that is down, that is all the traffic. */
export function coversOf(gateway: GatewayContext, path: TrackedPath): TrackedPath[] {
  const restriction = path.isUp ? restrictionOf(gateway, path) : 0;
  return othersUp(gateway.paths, path).filter((other) => restrictionOf(gateway, other) <= restriction);
}
