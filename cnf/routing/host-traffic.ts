// Fails over what follows the main table and no policy: this host's own traffic, and its containers'.
import { distinct } from "../../native/collections/diff.ts";
import type { Fragment, Steering } from "../../native/converge/state.ts";
import {
  contains,
  families,
  familyOf,
  isPrivate,
  isUniqueLocal,
  isLinkLocal,
  isSpecial,
  lengthOf,
  type Family,
  type Prefix,
} from "../../native/net/address.ts";
import { rulePriority, type Claim } from "../../native/net/claim.ts";
import type { DeviceName } from "../../native/net/device-name.ts";
import type { Network, StaticRoute } from "../../native/net/network.ts";
import { mainTable, routeMetrics, type Rule } from "../../native/net/routing.ts";
import { sharedSources } from "../../native/net/shared-addresses.ts";
import { policyChainName, type Chain } from "../../native/nftables/ruleset.ts";
import { device, hasMark, isFamily, nft } from "../../native/nftables/syntax.ts";
import type { MultiWan, NumberedWan } from "../model.ts";
import { hostTable, wanMark } from "./numbers.ts";
import { defaultRouteBy } from "./plan-tables.ts";
import { rankWans, type WanHealth } from "./policy.ts";
import { presentAddressOf } from "./wans.ts";

export interface HostTraffic {
  /** The WANs that the main table's traffic may be led away from. A pod's cluster network is never one. */
  wans: NumberedWan[];
  /** Those in which the main table's default route is on such a WAN, or was until it went. */
  families: Family[];
  /** Those of them in which the host forwards for devices that have no role. */
  forwarded: Family[];
}

export interface HostSituation {
  multiWan: MultiWan;
  host: HostTraffic;
  claim: Claim;
  network: Network;
  health: WanHealth;
}

/** Just before the main table's own rule, so that the rules of other programs, such as a VPN's, come first. */
const hostPriority = 32765;
/** How many routes by dead WANs may lie inside each other. Each level takes two priorities. */
const detourLevels = 4;
const natChainName = policyChainName("host");

function bestDevices(family: Family, network: Network): DeviceName[] {
  const routes = network.defaultRoutes.filter((route) => route.family === family);
  return routes.filter(({ metric }) => metric === routes[0]?.metric).map((route) => route.device);
}

function wanOn(name: DeviceName, family: Family, wans: readonly NumberedWan[]): NumberedWan | undefined {
  return wans.find((wan) => wan.device === name && wan.family === family);
}

export function familiesOnWans(wans: readonly NumberedWan[], network: Network, former: readonly Family[]): Family[] {
  return families.filter((family) => {
    const best = bestDevices(family, network);
    if (best.length > 0) return best.every((name) => wanOn(name, family, wans));
    // A host cannot have a default route of its own by an address that comes and goes with its role.
    const isShared = ({ device }: NumberedWan): boolean =>
      sharedSources(network).some((one) => one.device === device && familyOf(one.address) === family);
    return wans.some((wan) => wan.family === family && (former.includes(family) || isShared(wan)));
  });
}

/** A disabled WAN is not probed, and may be kept for this host alone. So it is dead only with no carrier or no budget left. */
function deadWans(family: Family, { multiWan, host, network, health }: HostSituation): NumberedWan[] {
  const working = rankWans(multiWan, family, health);
  const isDead = (wan: NumberedWan): boolean =>
    wan.enabled
      ? !working.includes(wan)
      : !network.devices.get(wan.device)?.carrier || health(wan).isOverBudget === true;
  return working.length > 0 ? host.wans.filter((wan) => wan.family === family && isDead(wan)) : [];
}

/** The WAN that takes the place of the main table's default route, while that is dead or gone. */
function substitute(family: Family, situation: HostSituation): NumberedWan | undefined {
  const { multiWan, network, health } = situation;
  const best = bestDevices(family, network);
  const dead = deadWans(family, situation);
  const isOut = best.length === 0 || best.some((name) => wanOn(name, family, dead));
  return isOut ? rankWans(multiWan, family, health).find((wan) => presentAddressOf(wan, network)) : undefined;
}

/** Another program's NAT may know only the usual WAN, and addresses that the usual WAN routes are no good on this one. */
function planNatChain(situation: HostSituation): Chain {
  const isUnmarked = hasMark("meta", wanMark(situation.claim, 0));
  const rules = situation.host.forwarded.flatMap((family) => {
    const wan = substitute(family, situation);
    if (!wan) return [];
    const translation = wan.borrowedAddress ? nft`snat to ${wan.borrowedAddress}` : nft`masquerade`;
    return nft`${isFamily(family)} oifname ${device(wan.device)} ${isUnmarked} fib saddr type != local ${translation}`;
  });
  return { name: natChainName, rules };
}

/** The table is empty while the main table's way out works. `health` is for the chain's first content. */
export function planHostTraffic(situation: HostSituation): Fragment {
  const { host, claim } = situation;
  const rules = host.families.map((family): Rule => ({
    family,
    priority: hostPriority,
    mark: wanMark(claim, 0),
    action: hostTable(claim),
  }));
  if (host.forwarded.length === 0) return { rules };
  return { rules, chains: [planNatChain(situation)], stages: { hostNat: [nft`jump ${natChainName}`] } };
}

/** A private network, and one behind another router, is not on the Internet. No other WAN leads there. */
function leadsOut({ destination, via }: StaticRoute, wan: NumberedWan): boolean {
  const isLocal = [isPrivate, isUniqueLocal, isLinkLocal, isSpecial].some((holds) => holds(destination));
  return !isLocal && (wan.direct || (via !== undefined && via === wan.nextHop));
}

/** For each destination: a narrower route in the main table still counts, and all else skips that table. */
function detourRules(family: Family, destinations: readonly Prefix[], { multiWan, claim }: HostSituation): Rule[] {
  const onward = rulePriority(claim, multiWan.bypassTables.length > 0 ? "bypassTables" : "fromWan");
  return destinations.flatMap((to): Rule[] => {
    const depth = destinations.filter((other) => other !== to && contains(other, to)).length;
    const priority = rulePriority(claim, "detours") + 2 * Math.max(0, detourLevels - 1 - depth);
    return [
      { family, priority, to, action: mainTable, suppressedLength: lengthOf(to) },
      { family, priority: priority + 1, to, action: { goto: onward } },
    ];
  });
}

/** `routesBy` gives the main table's routes by a WAN. It is asked only of dead ones. */
export function steerHostTraffic(situation: HostSituation, routesBy: (wan: NumberedWan) => StaticRoute[]): Steering {
  const { multiWan, host, claim, network, health } = situation;
  const steering: Steering = {
    routes: [],
    lateRoutes: [],
    rules: [],
    policies: host.forwarded.length > 0 ? [planNatChain(situation)] : [],
  };
  for (const family of families) {
    const held = deadWans(family, situation).flatMap((wan) => routesBy(wan).filter((route) => leadsOut(route, wan)));
    steering.rules.push(...detourRules(family, distinct(held.map(({ destination }) => destination)), situation));
    // What skips the main table needs the default route from elsewhere, even if that works.
    const [usual] = bestDevices(family, network);
    const copied = usual && held.length > 0 ? wanOn(usual, family, rankWans(multiWan, family, health)) : undefined;
    const wan = host.families.includes(family) ? (substitute(family, situation) ?? copied) : undefined;
    if (wan)
      steering.routes.push({ ...defaultRouteBy(wan, network), table: hostTable(claim), metric: routeMetrics.steered });
  }
  // A connection that took the route before its NAT was there would stay untranslated.
  return { ...steering, lateRoutes: steering.routes };
}
