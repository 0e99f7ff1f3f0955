import { familyOf, type Address, type Family, type Prefix } from "./address.ts";
import type { Mark } from "./claim.ts";
import type { DeviceName } from "./device-name.ts";

export const mainTable = 254;

export interface Route {
  table: number;
  destination: Prefix;
  /** Never 0, which IPv6 turns into 1024. */
  metric: number;
  type: "unicast" | "unreachable";
  device?: DeviceName;
  via?: Address;
  /** `via` lies outside the device's prefixes. */
  onLink?: boolean;
  source?: Address;
  /** Set only if it is lower than the device's MTU. */
  mtu?: number;
}

export interface Rule {
  family: Family;
  priority: number;
  from?: Prefix;
  to?: Prefix;
  inputDevice?: DeviceName;
  mark?: Mark;
  /** The rule has `not`: it applies to the packets that its selectors do not match. */
  inverted?: boolean;
  /** A table's number, the verdict, or the priority to go on from. */
  action: number | "unreachable" | "blackhole" | { goto: number };
  /** Ignore the table's routes with a prefix of this length or shorter. 0 is the default route. */
  suppressedLength?: number;
}

/** A route's metric says which writer owns it; see `native/converge/routing.ts`. */
export const routeMetrics = { steered: 10, fixed: 20, users: 21, usersEnd: 22, lastResort: 4000 } as const;

function words(...parts: (string | false | undefined)[]): string {
  return parts.filter(Boolean).join(" ");
}

export function routeKey({ table, destination, metric }: Route): string {
  return `${table} ${destination} ${metric}`;
}

/** Formats a route as `ip route` does. Two routes are equal if their descriptions are. */
export function describeRoute(route: Route): string {
  return words(
    route.type !== "unicast" && route.type,
    route.destination,
    route.via && `via ${route.via}`,
    route.device && `dev ${route.device}`,
    route.source && `src ${route.source}`,
    route.onLink && "onlink",
    route.mtu !== undefined && `mtu ${route.mtu}`,
    `table ${route.table} metric ${route.metric}`,
  );
}

function describeAction({ action }: Rule): string {
  if (typeof action === "number") return `lookup ${action === mainTable ? "main" : action}`;
  return typeof action === "string" ? action : `goto ${action.goto}`;
}

/** Formats a rule as `ip rule` does. The kernel identifies a rule by all of its fields, so this is also its key. */
export function describeRule(rule: Rule): string {
  return words(
    `${rule.priority}: ipv${rule.family}`,
    rule.inverted && "not",
    rule.from && `from ${rule.from}`,
    rule.to && `to ${rule.to}`,
    rule.inputDevice && `iif ${rule.inputDevice}`,
    rule.mark && `fwmark 0x${rule.mark.value.toString(16)}/0x${rule.mark.mask.toString(16)}`,
    describeAction(rule),
    rule.suppressedLength !== undefined && `suppress_prefixlength ${rule.suppressedLength}`,
  );
}

export function unreachableRoute(table: number, destination: Prefix): Route {
  return { table, destination, metric: routeMetrics.lastResort, type: "unreachable" };
}

export function routeFamily(route: Route): Family {
  return familyOf(route.destination);
}
