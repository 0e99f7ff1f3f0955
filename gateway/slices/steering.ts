import type { NumberedWan } from "../../cnf/model.ts";
import { wanTable } from "../../cnf/routing/numbers.ts";
import { contains, everything, hostOf, type Prefix } from "../../native/net/address.ts";
import { groupPriority, type Claim } from "../../native/net/claim.ts";
import { presentPrefixesOf, type Network } from "../../native/net/network.ts";
import { mainTable, routeMetrics, type Route, type Rule } from "../../native/net/routing.ts";
import type { NumberedSlice, Path } from "./model.ts";
import { pathMark, sliceTable } from "./numbers.ts";
import type { Assignment } from "./path-uses.ts";
import type { Offers } from "./topology/model.ts";

/** What has been decided for one path. */
export interface PathDecision {
  path: Path;
  /** Undefined while it has no way out, and without `wan` at a site where tunnels follow the main table. */
  uplink?: { wan?: NumberedWan };
  /** Its gateway's route leads into it. */
  isActive: boolean;
  /** Some of its gateway's traffic is to take it. */
  isCarrying: boolean;
  /** It has carried copies of other paths' packets. */
  hasCopied: boolean;
  /** Its gateway's, for the traffic that the route alone does not serve. */
  assignments: readonly Assignment[];
  isUp: boolean;
  /** Its WAN at either end is metered. */
  isMetered: boolean;
  /** Its WAN at either end has used up its `monthlyMegabytes`. */
  isOverBudget: boolean;
  peerOffers: Offers;
  mtu: number;
}

export function planPathRules(decisions: readonly PathDecision[], claim: Claim): Rule[] {
  return decisions.flatMap(({ path, uplink }): Rule[] => {
    if (path.pairing.role !== "Client" || !uplink) return [];
    const action = uplink.wan ? wanTable(claim, uplink.wan.number) : mainTable;
    const mark = pathMark(claim, path);
    return [{ family: 4, priority: groupPriority(claim, "pathToWan", mark), mark, action }];
  });
}

/** Returns the active paths whose devices can take a route. */
function usable(decisions: readonly PathDecision[], network: Network): PathDecision[] {
  return decisions.filter(({ path, isActive }) => isActive && network.devices.get(path.device)?.up);
}

/** Returns the active path of each slice's relay, if it is up. */
function workingRelays(active: readonly PathDecision[]): Map<NumberedSlice, PathDecision> {
  const relays = active.filter(({ path, isUp }) => isUp && path.allowed.relayed.length > 0);
  return new Map(relays.map((relay) => [relay.path.slice, relay]));
}

function routeInto({ path, mtu }: PathDecision, network: Network): Omit<Route, "table" | "destination"> {
  const { device, slice, pairing } = path;
  return {
    metric: routeMetrics.steered,
    type: "unicast",
    device,
    // The device keeps its MTU, so that larger probes can find out when the path has widened again.
    mtu: mtu < path.mtu ? mtu : undefined,
    // The peer accepts only our addresses in the slice, so this host must speak from one of them.
    source: [slice.attachment, ...(slice.topology?.shares.flatMap(({ devices }) => devices) ?? [])]
      .flatMap((name) => presentPrefixesOf(name && network.devices.get(name), 4).map(hostOf))
      .find(
        (address) =>
          contains(pairing.local.subnet, address) || slice.topology?.ownAddresses.some(({ real }) => real === address),
      ),
  };
}

/**
 * Plans the routes into the tunnels. A relay has routes for all that it may carry. A peer's own are more specific, or
 * take their place, and are left out while its gateway is down and the relay is up. Both ends see that gateway go down,
 * and both accept the traffic either way, so they need not agree on the moment.
 */
export function planSliceRoutes(decisions: readonly PathDecision[], claim: Claim, network: Network): Route[] {
  const active = usable(decisions, network);
  const relays = workingRelays(active);
  const routes = new Map<string, Route>();
  const add = (decision: PathDecision, table: number, destinations: readonly Prefix[]): void => {
    const way = routeInto(decision, network);
    for (const destination of destinations) routes.set(`${table} ${destination}`, { table, destination, ...way });
  };
  for (const decision of active.filter(({ path }) => path.allowed.relayed.length > 0))
    add(decision, sliceTable(claim, decision.path.slice), decision.path.allowed.relayed);
  for (const decision of active) {
    const { slice, allowed } = decision.path;
    const relayed = decision.isUp ? [] : (relays.get(slice)?.path.allowed.relayed ?? []);
    const direct = allowed.peer.filter((range) => !relayed.some((one) => contains(one, range)));
    add(decision, sliceTable(claim, slice), direct);
    if (allowed.exit) add(decision, wanTable(claim, allowed.exit.number), [everything(4)]);
  }
  return [...routes.values()];
}
