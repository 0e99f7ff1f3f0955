import type { Network } from "../../native/net/network.ts";
import type { Keyring } from "../credentials/keyring.ts";
import type { PathOptions } from "../settings/paths.ts";
import type { Peer } from "./peer.ts";
import { isOverBudgetCost } from "./report.ts";
import type { TrackedPath } from "./tracked-path.ts";
import type { Uplinks } from "./uplinks.ts";

/** What all gateways of a site share. */
export interface SiteContext {
  options: PathOptions;
  uplinks: Uplinks;
  devices: Network["devices"];
  /** How often one of our WANs has come back online. */
  wanReturns: number;
  /** See `PathPorts.canRedirect`. */
  canRedirect: boolean | undefined;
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

/** What traffic on the path costs. Each flag is set if it holds at either end. */
export function meteringOf(gateway: GatewayContext, path: TrackedPath): { isMetered: boolean; isOverBudget: boolean } {
  return { isMetered: isMeteredAtEitherEnd(gateway, path), isOverBudget: isOverBudgetAtEitherEnd(gateway, path) };
}

/** Its WAN has no carrier, or cannot be used for another reason. */
export function isCutOff({ site }: GatewayContext, path: TrackedPath): boolean {
  return path.uplink(site.uplinks)?.isUsable === false;
}
