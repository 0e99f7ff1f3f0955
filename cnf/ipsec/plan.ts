// The first of a tunnel's two guards: its traffic is routed to its device or nowhere. The firewall has the second.
import { distinct } from "../../native/collections/diff.ts";
import type { Fragment, HostSetting, XfrmDevice } from "../../native/converge/state.ts";
import {
  everything,
  families,
  familyOf,
  prefixFrom,
  without,
  type Family,
  type Prefix,
} from "../../native/net/address.ts";
import { rulePriority, type Claim } from "../../native/net/claim.ts";
import { kernelIpsecDevice, loopback, type DeviceName } from "../../native/net/device-name.ts";
import { prefixesOf, type Network } from "../../native/net/network.ts";
import {
  describeRule,
  mainTable,
  routeKey,
  routeMetrics,
  unreachableRoute,
  type Route,
  type Rule,
} from "../../native/net/routing.ts";
import type { NumberedWan } from "../model.ts";
import type { Roles } from "../roles.ts";
import { defaultRouteBy } from "../routing/plan-tables.ts";
import { cnfTable } from "../sdewan/schemas.ts";
import { isTunnelDevice, isTunnelRoute } from "./flows.ts";
import type { Ipsec, ProtectedFlow } from "./model.ts";
import { deviceMtu, fullTunnelTable, interfaceIdOf, subnetsTable } from "./numbers.ts";
import { planIpsecFilter } from "./plan-filter.ts";
import { isWide } from "./selectors.ts";
import type { UsersRouting } from "../sdewan/routes.ts";

export interface IpsecContext {
  claim: Claim;
  roles: Roles;
  wans: readonly NumberedWan[];
  network: Network;
}

/** The shared device is there with any tunnel, as it holds the virtual addresses. */
function planDevices({ tunnels, facts }: Ipsec): XfrmDevice[] {
  if (facts.esp !== "kernel" || tunnels.length === 0) return [];
  const all = [{ device: kernelIpsecDevice, interfaceId: interfaceIdOf(0) }, ...tunnels];
  return distinct(all, ({ device }) => device).map(({ device, interfaceId }) => ({
    name: device,
    interfaceId,
    mtu: deviceMtu,
  }));
}

/** Whether the kernel will take a route by the device, once this plan's own are made. */
function isThere(device: DeviceName | undefined, ipsec: Ipsec, network: Network): boolean {
  if (ipsec.facts.esp === "userspace") return device !== undefined && network.devices.get(device)?.up === true;
  return ipsec.facts.esp === "kernel" && device !== undefined && ipsec.devices.includes(device);
}

/** The route into the device goes with the device, and leaves the unreachable one. */
function routesFor(table: number, destination: Prefix, flow: ProtectedFlow, ipsec: Ipsec, network: Network): Route[] {
  const { device, ownAddress: source } = flow;
  const route: Route = { table, destination, metric: routeMetrics.fixed, type: "unicast", device, source };
  return [unreachableRoute(table, destination), ...(isThere(device, ipsec, network) ? [route] : [])];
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

/** For a tunnel that takes all of its sources' traffic. The main table's routes, but for its default, come first. */
function fullTunnelRules(
  { sources = [], destinations, device }: ProtectedFlow,
  { claim, roles }: IpsecContext,
): Rule[] {
  const selectors = sources.flatMap((from): Pick<Rule, "from" | "inputDevice">[] =>
    isWide(from) ? [...roles.lans, ...roles.attachments].map((inputDevice) => ({ inputDevice })) : [{ from }],
  );
  return destinations.flatMap((subnet) => {
    const family = familyOf(subnet);
    const to = subnet === everything(family) ? undefined : subnet;
    const priority = rulePriority(claim, device ? "ipsecFullTunnel" : "ipsecFullTunnelEnd");
    return [
      { family, priority: rulePriority(claim, "ipsecMainFirst"), action: mainTable, suppressedLength: 0 },
      ...selectors.map((selector): Rule => ({
        family,
        priority,
        to,
        ...selector,
        action: device ? fullTunnelTable(claim) : "unreachable",
      })),
    ];
  });
}

/** `/etc/updown_oip` keeps the peer's own address on the WAN in table 40, whose other routes lead into the tunnel. */
function overlayRoutes({ tunnels, facts }: Ipsec, { wans, network }: IpsecContext): Route[] {
  return tunnels.flatMap(({ id, children }) => {
    const { localAddress, peerAddresses = [] } = facts.tunnels.get(id) ?? {};
    if (!localAddress || !children.some(({ updown }) => updown === "overlay")) return [];
    const wan = wans.find(
      ({ device, family, nextHop, direct }) =>
        (nextHop ?? direct) &&
        network.devices.get(device)?.up &&
        prefixesOf(network.devices.get(device), family).some((prefix) => prefix.startsWith(`${localAddress}/`)),
    );
    return peerAddresses.flatMap((peer) =>
      wan
        ? {
            ...defaultRouteBy(wan, network),
            destination: prefixFrom(peer),
            table: cnfTable,
            metric: routeMetrics.fixed,
          }
        : [],
    );
  });
}

/** Returns the CNFRoutes by tunnels' devices that are no flows, each with one that refuses while its device is missing. */
export function planUsersTunnelRoutes(ipsec: Ipsec, routes: UsersRouting["routes"], network: Network): Route[] {
  return routes
    .filter((route) => isTunnelDevice(route.device, ipsec) && !isTunnelRoute(route, ipsec))
    .flatMap(({ table, destination, metric, device }): Route[] => [
      { ...unreachableRoute(table, destination), metric: routeMetrics.usersEnd },
      // A tunnel's device has no neighbours, so a next hop means nothing there.
      ...(isThere(device, ipsec, network) ? [{ table, destination, metric, device, type: "unicast" } as const] : []),
    ]);
}

/**
 * Reverse-path checks are loose, as a peer's IKE may come from inside its own subnets, and the way back from a device may
 * be another tunnel's. Replies to a slice's apps, and to probes of a remote subnet, pass only with their marks.
 */
function planSettings({ flows, devices }: Ipsec, { roles, network }: IpsecContext): HostSetting[] {
  if (flows.length + devices.length === 0) return [];
  return [...roles.implicitUplinks, ...devices.filter((name) => network.devices.has(name))].flatMap((device) => [
    { device, option: "rp_filter", value: 2 },
    { device, option: "src_valid_mark", value: 1 },
  ]);
}

export function planIpsec(ipsec: Ipsec, context: IpsecContext): Fragment {
  const { claim, network } = context;
  const subnets = ipsec.flows.filter(({ sources }) => !sources);
  const full = ipsec.flows.filter(({ sources }) => sources);
  const routes = [
    ...subnets.flatMap((flow) =>
      flow.destinations.flatMap((to) => routesFor(subnetsTable(claim), to, flow, ipsec, network)),
    ),
    ...full.flatMap((flow) =>
      (flow.device ? flow.destinations : [])
        .flatMap((subnet) => without(subnet, flow.spared ?? []))
        .flatMap((to) => routesFor(fullTunnelTable(claim), to, flow, ipsec, network)),
    ),
    ...overlayRoutes(ipsec, context),
  ];
  const used = families.filter((family) =>
    subnets.some(({ destinations }) => destinations.some((to) => familyOf(to) === family)),
  );
  const rules = [
    // The kernel answers ARP only if it has a route back to the asker.
    ...ipsec.nextHops.map((hop): Rule => ({
      family: familyOf(hop),
      priority: rulePriority(claim, "ipsecNextHops"),
      inputDevice: loopback,
      to: prefixFrom(hop),
      action: mainTable,
    })),
    ...used.flatMap((family) => subnetRules(family, claim)),
    ...full.flatMap((flow) => fullTunnelRules(flow, context)),
  ];
  return {
    xfrmDevices: planDevices(ipsec),
    settings: planSettings(ipsec, context),
    routes: distinct(routes, routeKey),
    rules: distinct(rules, describeRule),
    ...planIpsecFilter(ipsec, context),
  };
}
