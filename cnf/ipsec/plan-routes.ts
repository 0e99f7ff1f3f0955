// The first of a tunnel's two guards: its traffic is routed to its device or nowhere. The firewall has the second.
import { distinct } from "../../native/collections/diff.ts";
import {
  everything,
  familyOf,
  hostOf,
  lengthOf,
  networkOf,
  prefixFrom,
  type Family,
  type Prefix,
} from "../../native/net/address.ts";
import { rulePriority, type Claim } from "../../native/net/claim.ts";
import { loopback, type DeviceName } from "../../native/net/device-name.ts";
import type { Network } from "../../native/net/network.ts";
import {
  describeRule,
  mainTable,
  routeMetrics,
  unreachableRoute,
  type Route,
  type Rule,
} from "../../native/net/routing.ts";
import type { Roles } from "../roles.ts";
import { kindOf, type FlowKind } from "./flows.ts";
import type { Ipsec, ProtectedFlow } from "./model.ts";
import { fromLansTable, fromSubnetsTable, subnetsTable } from "./numbers.ts";

/** Whether the kernel will take a route by the device, once this plan's own are made. */
export function isThere(device: DeviceName | undefined, ipsec: Ipsec, network: Network): boolean {
  if (ipsec.facts.esp === "userspace") return device !== undefined && network.devices.get(device)?.up === true;
  return ipsec.facts.esp === "kernel" && device !== undefined && ipsec.devices.includes(device);
}

/** The part, and each wider prefix up to the subnet that it was cut from. */
function prefixesAround(part: Prefix, subnet: Prefix): Prefix[] {
  const count = lengthOf(part) - lengthOf(subnet) + 1;
  return Array.from({ length: count }, (_, step) => networkOf(prefixFrom(hostOf(part), lengthOf(part) - step)));
}

/**
 * The narrowest subnet gets an address, and of equal ones the first that has its device. The longest prefix alone would
 * not do that, as a subnet with holes is routed in parts. A route into a device goes with it, and leaves the unreachable one.
 */
function tableRoutes(table: number, flows: readonly ProtectedFlow[], ipsec: Ipsec, network: Network): Route[] {
  const isCarried = ({ device }: ProtectedFlow): boolean => isThere(device, ipsec, network);
  const ranked = flows.toSorted(
    (one, other) => lengthOf(other.subnet) - lengthOf(one.subnet) || Number(isCarried(other)) - Number(isCarried(one)),
  );
  const taken = new Set<Prefix>();
  return ranked.flatMap((flow) =>
    flow.destinations.flatMap((destination): Route[] => {
      if (prefixesAround(destination, flow.subnet).some((prefix) => taken.has(prefix))) return [];
      taken.add(destination);
      const { device, ownAddress: source } = flow;
      const route: Route = { table, destination, metric: routeMetrics.fixed, type: "unicast", device, source };
      return [unreachableRoute(table, destination), ...(isCarried(flow) ? [route] : [])];
    }),
  );
}

export function planFlowRoutes(ipsec: Ipsec, claim: Claim, network: Network): Route[] {
  const routes = (table: number, kind: FlowKind): Route[] => {
    const flows = ipsec.flows.filter((flow) => kindOf(flow) === kind);
    return tableRoutes(table, flows, ipsec, network);
  };
  return [
    ...routes(subnetsTable(claim), "toSubnet"),
    ...routes(fromSubnetsTable(claim), "fromSubnets"),
    ...routes(fromLansTable(claim), "fromLans"),
  ];
}

/**
 * This host's probes, tunnels and IKE have a mark, and choose their WAN themselves. The two rules differ in priority, as
 * the kernel ignores `not` when it deletes one.
 */
function subnetRules(family: Family, claim: Claim): Rule[] {
  const common = { family, inputDevice: loopback, action: subnetsTable(claim) };
  const unmarked = { value: 0, mask: (claim.wanMarkMask | claim.sliceMarkMask) >>> 0 };
  return [
    { ...common, priority: rulePriority(claim, "ipsecOwn"), mark: unmarked },
    { ...common, priority: rulePriority(claim, "ipsecForwarded"), inverted: true },
  ];
}

function sourceRules(flow: ProtectedFlow, claim: Claim, roles: Roles): Omit<Rule, "family">[] {
  const { sources = [] } = flow;
  const kind = kindOf(flow);
  if (kind === "fromLans") {
    const common = { priority: rulePriority(claim, "ipsecFromLans"), action: fromLansTable(claim) };
    return [...roles.lans, ...roles.attachments].map((inputDevice) => ({ ...common, inputDevice }));
  }
  // A flow with no device cannot use the table, whose routes are those of other sources.
  const common: Omit<Rule, "family"> =
    kind === "fromSubnets"
      ? { priority: rulePriority(claim, "ipsecFromSubnets"), action: fromSubnetsTable(claim) }
      : { priority: rulePriority(claim, "ipsecFromSubnetsEnd"), action: "unreachable" };
  return sources.map((from) => ({ ...common, from }));
}

function internetRules(flow: ProtectedFlow, claim: Claim, roles: Roles): Rule[] {
  const family = familyOf(flow.subnet);
  const to = flow.subnet === everything(family) ? undefined : flow.subnet;
  return sourceRules(flow, claim, roles).map((rule) => ({ ...rule, family, to }));
}

export function planFlowRules({ flows, nextHops }: Ipsec, claim: Claim, roles: Roles): Rule[] {
  const families = distinct(flows.flatMap(({ sources, subnet }) => (sources ? [] : familyOf(subnet))));
  const rules = [
    // The kernel answers ARP only if it has a route back to the asker.
    ...nextHops.map((hop): Rule => ({
      family: familyOf(hop),
      priority: rulePriority(claim, "ipsecNextHops"),
      inputDevice: loopback,
      to: prefixFrom(hop),
      action: mainTable,
    })),
    ...families.flatMap((family) => subnetRules(family, claim)),
    ...flows.flatMap((flow) => (flow.sources ? internetRules(flow, claim, roles) : [])),
  ];
  return distinct(rules, describeRule);
}
