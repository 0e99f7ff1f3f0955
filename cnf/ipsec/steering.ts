// Chooses the WAN of the IPsec tunnels. strongSwan asks the kernel for its source address, and this is the answer.
import type { Routing } from "../../native/converge/state.ts";
import { everything, families, hostOf, knownPrefix, type Family } from "../../native/net/address.ts";
import { rulePriority, type Claim } from "../../native/net/claim.ts";
import { loopback } from "../../native/net/device-name.ts";
import { prefixesOf, type Network } from "../../native/net/network.ts";
import { routeMetrics, unreachableRoute, type Route, type Rule } from "../../native/net/routing.ts";
import type { MultiWan, NumberedWan } from "../model.ts";
import { defaultRouteBy } from "../routing/plan-tables.ts";
import { rankWans, type WanHealth } from "../routing/policy.ts";
import { hasEgress, presentAddressOf } from "../routing/wans.ts";
import { outerMark } from "./numbers.ts";

/** Matches a lookup that has no source address yet. IPv6 has no such rule. */
const noSource = knownPrefix("0.0.0.0/32");

/** A peer knows a site with two gateways by its shared address. */
function routeBy(wan: NumberedWan, network: Network): Omit<Route, "table" | "metric"> {
  const held = (network.devices.get(wan.device)?.addresses ?? []).filter(({ shared }) => shared === "held");
  const [shared] = prefixesOf({ addresses: held }, wan.family).map(hostOf);
  const route = defaultRouteBy(wan, network);
  return { ...route, source: shared ?? route.source };
}

/** For steering. A family with no WAN is left to the main table. */
export function steerIpsec(multiWan: MultiWan, claim: Claim, network: Network, health: WanHealth): Routing {
  const table = claim.firstTable + 998;
  const wansOf = (family: Family): NumberedWan[] =>
    multiWan.wans.filter((wan) => wan.family === family && wan.enabled && hasEgress(wan));
  const steered = families.filter((family) => wansOf(family).length > 0);
  const routes = steered.map((family): Route => {
    const ranked = rankWans(multiWan, family, health).filter(({ peer }) => !peer);
    // If all WANs are offline, keep trying one. The main table's way out may be a pod's cluster network.
    const usable = wansOf(family).filter((wan) => health(wan).usable);
    const best = [...ranked, ...usable].find((wan) => presentAddressOf(wan, network));
    const route = best ? routeBy(best, network) : unreachableRoute(table, everything(family));
    return { ...route, table, metric: routeMetrics.steered };
  });
  const rules = steered.map((family): Rule => ({
    family,
    priority: rulePriority(claim, "ipsecToWan"),
    from: family === 4 ? noSource : undefined,
    inputDevice: loopback,
    mark: outerMark(claim),
    action: table,
  }));
  return { routes, rules };
}
