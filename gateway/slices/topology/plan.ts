// Joins the parts of the slices' topologies. The tunnels' own chains are in `plan-tunnels.ts`.
import { incremental } from "../../../native/collections/incremental.ts";
import type { Fragment } from "../../../native/converge/state.ts";
import { routeMetrics, type Route } from "../../../native/net/routing.ts";
import type { Stage, StageRules } from "../../../native/nftables/ruleset.ts";
import { devices, nft, rules, setOf, type Nft } from "../../../native/nftables/syntax.ts";
import type { NumberedSlice } from "../model.ts";
import { pathsByGateway, sliceTable } from "../numbers.ts";
import { exposedPort, type TranslationContext } from "../plan-translation.ts";
import type { Translation } from "../translation.ts";
import type { Topology } from "./model.ts";
import { admitChainName, planAllow } from "./plan-allow.ts";
import { planOwnExit, planPeersExit } from "./plan-exits.ts";
import { planShares } from "./plan-shares.ts";
import { planSharedChains } from "./plan-tunnels.ts";

/** Unlike fragments, several parts may add rules to one stage. */
export type TopologyPart = Pick<Fragment, "stages" | "chains" | "routes" | "rules" | "settings">;

/** What peers may send to this host beyond pings. `plan-allow.ts` has judged each such packet before it gets here. */
function inputRules({ permits, ownAddresses, allowAll }: Topology, tunnels: Nft): Nft[] {
  // The connections that `to: gateway` let in must end with it.
  if (allowAll) return [nft`iifname ${tunnels} ct direction original meta l4proto != icmp drop`];
  return permits ? [nft`iifname ${tunnels} ip daddr ${setOf(ownAddresses.map(({ real }) => real))} accept`] : [];
}

const planSliceAllow = incremental(planAllow, ({ name }) => name);

function partsOf(
  slice: NumberedSlice,
  topology: Topology,
  translation: Translation | undefined,
  context: TranslationContext,
): TopologyPart[] {
  const { claim, network } = context;
  const paths = context.paths.filter((path) => path.slice === slice);
  const tunnels = devices(paths.map(({ device }) => device));
  const served = translation?.exposed.filter(({ endpoints }) => endpoints.length > 0) ?? [];
  const allow = planSliceAllow(slice, topology, served.map(exposedPort), claim);
  const common: TopologyPart = {
    chains: [...allow, ...planSharedChains(slice, topology, tunnels, claim)],
    stages: {
      allow: allow.length > 0 ? [nft`iifname ${tunnels} jump ${admitChainName(slice)}`] : [],
      topologyInput: inputRules(topology, tunnels),
      topologyForward: topology.transit ? [nft`iifname ${tunnels} oifname ${tunnels} accept`] : [],
    },
    // The slice's table ends in these, as it does for its subnet, while steering has no tunnel for them.
    routes: topology.routes.map(({ subnet: destination }): Route => ({
      table: sliceTable(claim, slice),
      destination,
      metric: routeMetrics.fixed,
      type: "unreachable",
    })),
  };
  const peersExits = [...pathsByGateway(paths).values()].flatMap(([first, ...others]) =>
    first?.allowed.exit ? planPeersExit([first, ...others], topology, first.allowed.exit, context) : [],
  );
  return [
    common,
    planShares(slice, topology, tunnels, claim, network),
    planOwnExit(slice, topology, context),
    ...peersExits,
  ];
}

/** Plans the shared LANs, routes, transit, exits and `allow` lists of all slices. */
export function planTopologies(
  slices: readonly NumberedSlice[],
  translations: readonly Translation[],
  context: TranslationContext,
): Fragment {
  const parts = slices.flatMap((slice) => {
    const translation = translations.find((one) => one.slice === slice);
    return slice.topology ? partsOf(slice, slice.topology, translation, context) : [];
  });
  const stages: StageRules = {};
  for (const [stage, list] of parts.flatMap((part) => Object.entries(part.stages ?? {}) as [Stage, Nft[]][]))
    stages[stage] = [...(stages[stage] ?? []), ...rules(...list)];
  return {
    stages,
    chains: parts.flatMap((part) => part.chains ?? []),
    routes: parts.flatMap((part) => part.routes ?? []),
    rules: parts.flatMap((part) => part.rules ?? []),
    settings: parts.flatMap((part) => part.settings ?? []),
  };
}
