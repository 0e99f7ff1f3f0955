import { constants } from "node:os";
import { errnoOf } from "../errors/failure.ts";
import { isSteeredPriority, type Claim } from "../net/claim.ts";
import type { Network } from "../net/network.ts";
import { describeRoute, describeRule, routeKey, routeMetrics, type Route, type Rule } from "../net/routing.ts";
import { deleteRoute, listOwnRoutes, putRoute } from "../netlink/routes.ts";
import { listOwnRules, writeRule } from "../netlink/rules.ts";
import type { NetlinkSocket } from "../netlink/socket.ts";
import { combine, compare, type Comparison } from "./comparison.ts";
import type { Routing } from "./state.ts";

/** Each route and rule has one writer, so that a pass that began before a failover cannot undo it. */
export type Writer = "pass" | "steering" | "both";

/**
 * Sorts rules by priority, as one that ends the lookup would drop traffic until the rules before it are there. The
 * kernel passes over a `goto` that has no target yet, so the targets come first. None of those may end a lookup.
 */
function inOrderOfAdding(rules: readonly Rule[]): Rule[] {
  const targets = new Set(rules.flatMap(({ action }) => (typeof action === "object" ? action.goto : [])));
  const rank = ({ priority }: Rule): number => (targets.has(priority) ? 0 : priority);
  return rules.toSorted((one, other) => rank(one) - rank(other));
}

function removeRoute(socket: NetlinkSocket, protocol: number, route: Route): void {
  try {
    deleteRoute(socket, protocol, route);
  } catch (error) {
    // The kernel drops a route by itself, without an event, when its device or source address goes.
    if (errnoOf(error) !== constants.errno.ESRCH) throw error;
  }
}

function byPriority(one: Rule, other: Rule): number {
  return one.priority - other.priority;
}

export function compareRouting(
  socket: NetlinkSocket,
  claim: Claim,
  { devices }: Network,
  desired: Routing,
  writer: Writer,
): Comparison {
  const protocol = claim.routeProtocol;
  const mine = (steered: boolean): boolean => writer === "both" || steered === (writer === "steering");
  return compareWithHeldRouting(socket, claim, desired, {
    routes: listOwnRoutes(socket, protocol, devices).filter(({ metric }) => mine(metric === routeMetrics.steered)),
    rules: listOwnRules(socket, protocol).filter(({ priority }) => mine(isSteeredPriority(claim, priority))),
  });
}

/** The same for a caller that knows what the kernel holds. It reads nothing. */
export function compareWithHeldRouting(
  socket: NetlinkSocket,
  claim: Claim,
  desired: Routing,
  held: Routing,
): Comparison {
  const protocol = claim.routeProtocol;
  const routes = compare<Route>(
    {
      name: "route",
      key: routeKey,
      describe: describeRoute,
      put: (route, former) => putRoute(socket, protocol, route, !former && route.metric === routeMetrics.users),
      remove: (route) => removeRoute(socket, protocol, route),
    },
    desired.routes,
    held.routes,
  );
  const rules = compare<Rule>(
    {
      name: "rule",
      key: describeRule,
      describe: describeRule,
      put: (rule) => writeRule(socket, "add", protocol, rule),
      remove: (rule) => writeRule(socket, "delete", protocol, rule),
    },
    inOrderOfAdding(desired.rules),
    held.rules.toSorted(byPriority).reverse(),
  );
  // Add routes before the rules that lead to their table, and remove them after those rules.
  return { ...combine(routes, rules), removals: [...rules.removals, ...routes.removals] };
}
