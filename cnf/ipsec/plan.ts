// All that the kernel needs for a site's IPsec tunnels, but for their SAs.
import { distinct } from "../../native/collections/diff.ts";
import type { Fragment, HostSetting, XfrmDevice } from "../../native/converge/state.ts";
import { familyOf, prefixFrom } from "../../native/net/address.ts";
import { rulePriority, type Claim } from "../../native/net/claim.ts";
import { kernelIpsecDevice, type DeviceName } from "../../native/net/device-name.ts";
import { prefixesOf, type Network } from "../../native/net/network.ts";
import {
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
import type { UsersRouting } from "../sdewan/routes.ts";
import { cnfTable } from "../sdewan/schemas.ts";
import { openTunnelsOf, planAnswers } from "./answers.ts";
import { isTunnelDevice, isTunnelRoute } from "./flows.ts";
import type { Ipsec } from "./model.ts";
import { deviceMtu, interfaceIdOf } from "./numbers.ts";
import { planIpsecFilter } from "./plan-filter.ts";
import { isThere, planFlowRoutes, planFlowRules } from "./plan-routes.ts";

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
 *
 * The kernel's loose check is strict on a device with no address. So it is off for such a tunnel. ESP in the kernel
 * skips it anyway.
 */
function planSettings({ flows, devices }: Ipsec, { roles, network }: IpsecContext): HostSetting[] {
  if (flows.length + devices.length === 0) return [];
  const isBare = (name: DeviceName): boolean =>
    devices.includes(name) && prefixesOf(network.devices.get(name), 4).length === 0;
  return [...roles.implicitUplinks, ...devices.filter((name) => network.devices.has(name))].flatMap((device) => [
    { device, option: "rp_filter", value: isBare(device) ? 0 : 2 },
    { device, option: "src_valid_mark", value: 1 },
  ]);
}

/** The main table's routes, but for its default, come before a tunnel for the Internet. */
function mainFirstRules(ipsec: Ipsec, claim: Claim): Rule[] {
  const families = [
    ...ipsec.flows.flatMap(({ sources, subnet }) => (sources ? familyOf(subnet) : [])),
    ...openTunnelsOf(ipsec).flatMap((open) => open.families),
  ];
  const priority = rulePriority(claim, "ipsecMainFirst");
  return distinct(families).map((family) => ({ family, priority, action: mainTable, suppressedLength: 0 }));
}

export function planIpsec(ipsec: Ipsec, context: IpsecContext): Fragment[] {
  const { claim, roles, network } = context;
  return [
    {
      xfrmDevices: planDevices(ipsec),
      settings: planSettings(ipsec, context),
      routes: [...planFlowRoutes(ipsec, claim, network), ...distinct(overlayRoutes(ipsec, context), routeKey)],
      rules: [...planFlowRules(ipsec, claim, roles), ...mainFirstRules(ipsec, claim)],
    },
    planIpsecFilter(ipsec, context),
    ...planAnswers(ipsec, context),
  ];
}
