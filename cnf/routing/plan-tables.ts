// Gives each WAN its routing table, and each mark its rule.
import { distinct } from "../../native/collections/diff.ts";
import type { Fragment } from "../../native/converge/state.ts";
import { everything, networkOf, prefixFrom, type Address, type Family } from "../../native/net/address.ts";
import { packetMark, rulePriority, type Claim } from "../../native/net/claim.ts";
import { isNeighbour, prefixesOf, type Network } from "../../native/net/network.ts";
import { mainTable, routeMetrics, unreachableRoute, type Route, type Rule } from "../../native/net/routing.ts";
import type { NumberedWan, Wan, WanLinks } from "../model.ts";
import { verdictMark, wanMark, wanTable } from "./numbers.ts";
import { repeatedAddresses } from "./overlaps.ts";
import { addressesOf, hasEgress } from "./wans.ts";

/** The MTU of the main table's default route by this WAN, as a lease or a router advertisement may set one. */
export function routeMtuOf({ device, family }: Wan, network: Network): number | undefined {
  return network.defaultRoutes.find((route) => route.device === device && route.family === family)?.mtu;
}

export function defaultRouteBy(wan: Wan, network: Network): Omit<Route, "table" | "metric"> {
  const { device, family } = wan;
  const live = network.devices.get(device);
  const via = wan.direct ? undefined : wan.nextHop;
  return {
    type: "unicast",
    destination: everything(family),
    device,
    via,
    onLink: via && !isNeighbour(live, via),
    source: prefixesOf(live, family).length > 0 ? undefined : wan.borrowedAddress,
    mtu: routeMtuOf(wan, network),
  };
}

function wanRoutes(wan: NumberedWan, claim: Claim, network: Network): Route[] {
  const table = wanTable(claim, wan.number);
  const live = network.devices.get(wan.device);
  // Without this, a dead WAN's traffic would fall through to the main table and leave by another device.
  const end = unreachableRoute(table, everything(wan.family));
  if (!live?.up || addressesOf(wan, network).length === 0) return [end];

  const common = { table, metric: routeMetrics.fixed, type: "unicast", device: wan.device } as const;
  const networks = distinct(prefixesOf(live, wan.family).map(networkOf));
  const connected = networks.map((destination) => ({ ...common, destination }));
  return [end, ...connected, ...(hasEgress(wan) ? [{ ...common, ...defaultRouteBy(wan, network) }] : [])];
}

function markRule({ family, number }: NumberedWan, claim: Claim): Rule {
  const mark = packetMark(claim, wanMark(claim, number));
  return { family, priority: rulePriority(claim, "wanByMark"), mark, action: wanTable(claim, number) };
}

function exitRules(exit: NumberedWan, claim: Claim): Rule[] {
  const toTable = markRule(exit, claim);
  return [toTable, { ...toTable, priority: rulePriority(claim, "exitEnd"), action: "unreachable" }];
}

function wanRules(wan: NumberedWan, shared: readonly Address[], claim: Claim, network: Network): Rule[] {
  const { family } = wan;
  const action = wanTable(claim, wan.number);
  // What this host sends from a WAN's address leaves by that WAN: a tunnel server's answers, SSH, a ping's reply.
  const sources = hasEgress(wan) ? addressesOf(wan, network).filter((address) => !shared.includes(address)) : [];
  return [
    { family, priority: rulePriority(claim, "fromWan"), inputDevice: wan.device, action: mainTable },
    markRule(wan, claim),
    ...sources.map((source) => ({
      family,
      priority: rulePriority(claim, "wanBySource"),
      from: prefixFrom(source),
      action,
    })),
  ];
}

function familyRules(family: Family, { bypassTables }: WanLinks, claim: Claim): Rule[] {
  return [
    ...(["unreachable", "blackhole"] as const).map((action) => ({
      family,
      priority: rulePriority(claim, "wanByMark"),
      mark: packetMark(claim, verdictMark(claim, action)),
      action,
    })),
    ...bypassTables.map((action) => ({
      family,
      priority: rulePriority(claim, "bypassTables"),
      action,
      suppressedLength: 0,
    })),
  ];
}

export function planWanTables(multiWan: WanLinks, claim: Claim, network: Network): Fragment {
  const { wans, exits } = multiWan;
  const shared = repeatedAddresses(wans, network);
  return {
    // An exit's table gets only its last resort here. Its default route follows the gateway's active path.
    routes: [...wans, ...exits].flatMap((wan) => wanRoutes(wan, claim, network)),
    rules: [
      ...wans.flatMap((wan) => wanRules(wan, shared, claim, network)),
      ...exits.flatMap((exit) => exitRules(exit, claim)),
      ...multiWan.families.flatMap((family) => familyRules(family, multiWan, claim)),
    ],
    // A strict reverse-path check drops what arrives on any WAN but the main table's.
    settings: distinct(wans.map(({ device }) => device))
      .filter((device) => network.devices.has(device))
      .flatMap((device) => [
        { device, option: "rp_filter", value: 2 },
        { device, option: "src_valid_mark", value: 1 },
      ]),
  };
}
