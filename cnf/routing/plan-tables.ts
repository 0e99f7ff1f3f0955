// Gives each WAN its routing table, and each mark its rule.
import type { Fragment } from "../../native/converge/state.ts";
import {
  contains,
  everything,
  families,
  familyOf,
  hostOf,
  isLinkLocal,
  networkOf,
  prefixFrom,
  type Family,
} from "../../native/values/address.ts";
import { packetMark, rulePriority, type Claim } from "../../native/values/claim.ts";
import { distinct } from "../../native/values/diff.ts";
import { prefixesOf, type Network } from "../../native/values/network.ts";
import { remembered } from "../../native/values/remembered.ts";
import { mainTable, routeMetrics, unreachableRoute, type Route, type Rule } from "../../native/values/routing.ts";
import type { MultiWan, NumberedWan, PolicyRule } from "../model.ts";
import { verdictMark, wanMark, wanTable } from "./numbers.ts";
import { hasWayOut } from "./wans.ts";

/** The families in which marks decide anything. */
export const routedFamilies = remembered(({ wans, rules }: MultiWan): readonly Family[] => {
  // A kernel may have no IPv6, so that takes a WAN or a rule that speaks of it.
  const speaksOf = (family: Family, { match }: PolicyRule): boolean =>
    family === 4 ||
    match.family === 6 ||
    [match.sources, match.destinations].some((clauses) =>
      clauses?.some((clause) => clause.some(({ address }) => familyOf(address) === 6)),
    );
  return families.filter(
    (family) => wans.some((wan) => wan.family === family) || rules.some((rule) => speaksOf(family, rule)),
  );
});

function wanRoutes(wan: NumberedWan, claim: Claim, network: Network): Route[] {
  const table = wanTable(claim, wan.number);
  const anywhere = everything(wan.family);
  const live = network.devices.get(wan.device);
  const prefixes = live?.up ? prefixesOf(live, wan.family) : [];
  // Without this, a dead WAN's traffic would fall through to the main table and leave by another device.
  const end = unreachableRoute(table, anywhere);
  if (prefixes.length === 0) return [end];

  const common = { table, metric: routeMetrics.fixed, type: "unicast", device: wan.device } as const;
  const connected = distinct(prefixes.map(networkOf)).map((destination) => ({ ...common, destination }));
  const via = wan.nextHop;
  const onLink = via && !(wan.family === 6 && isLinkLocal(via)) && !prefixes.some((prefix) => contains(prefix, via));
  return [end, ...connected, ...(hasWayOut(wan) ? [{ ...common, destination: anywhere, via, onLink }] : [])];
}

function wanRules(wan: NumberedWan, claim: Claim, network: Network): Rule[] {
  const { family } = wan;
  const action = wanTable(claim, wan.number);
  // What this host sends from a WAN's address leaves by that WAN: a tunnel server's answers, SSH, a ping's reply.
  const sources = hasWayOut(wan) ? distinct(prefixesOf(network.devices.get(wan.device), family).map(hostOf)) : [];
  return [
    { family, priority: rulePriority(claim, "fromWan"), inputDevice: wan.device, action: mainTable },
    { family, priority: rulePriority(claim, "wanByMark"), mark: packetMark(claim, wanMark(claim, wan.number)), action },
    ...sources.map((source) => ({
      family,
      priority: rulePriority(claim, "wanBySource"),
      from: prefixFrom(source),
      action,
    })),
  ];
}

function familyRules(family: Family, { bypassTables }: MultiWan, claim: Claim): Rule[] {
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
      skipDefault: true,
    })),
  ];
}

export function planWanTables(multiWan: MultiWan, claim: Claim, network: Network): Fragment {
  const { wans } = multiWan;
  return {
    routes: wans.flatMap((wan) => wanRoutes(wan, claim, network)),
    rules: [
      ...wans.flatMap((wan) => wanRules(wan, claim, network)),
      ...routedFamilies(multiWan).flatMap((family) => familyRules(family, multiWan, claim)),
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
