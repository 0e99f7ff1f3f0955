import { planOthers } from "../../cnf/firewall/others.ts";
import { planClusterForwards } from "../../cnf/firewall/plan-cluster-forwards.ts";
import { planFirewall } from "../../cnf/firewall/plan.ts";
import { planSwitched } from "../../cnf/firewall/switched.ts";
import { internetGuests, isTunnelDevice } from "../../cnf/ipsec/flows.ts";
import { planIpsec, planUsersTunnelRoutes } from "../../cnf/ipsec/plan.ts";
import type { WanLinks } from "../../cnf/model.ts";
import { planBudgetFilter } from "../../cnf/metering/plan-filter.ts";
import { planForwarding } from "../../cnf/routing/forwarding.ts";
import { planHostTraffic } from "../../cnf/routing/host-traffic.ts";
import { planOverlaps } from "../../cnf/routing/overlaps.ts";
import { planWanClamps } from "../../cnf/routing/plan-clamps.ts";
import { exitGuardOf, planExitGuard } from "../../cnf/routing/plan-exit-guard.ts";
import { planWanMarks, planWanRules } from "../../cnf/routing/plan-marks.ts";
import { planWanTables } from "../../cnf/routing/plan-tables.ts";
import { planPolicies, type WanHealth } from "../../cnf/routing/policy.ts";
import { incremental } from "../../native/collections/incremental.ts";
import type { Fragment, HostSetting, KernelState } from "../../native/converge/state.ts";
import type { Problem } from "../../native/errors/problem.ts";
import { families } from "../../native/net/address.ts";
import { rulePriority } from "../../native/net/claim.ts";
import { prefixesOf, type Device, type Network } from "../../native/net/network.ts";
import { describeRule, mainTable, routeKey, type Route, type Rule } from "../../native/net/routing.ts";
import type { EgressTable } from "../../native/nftables/egress-tables.ts";
import { assembleBaseChains } from "../../native/nftables/ruleset.ts";
import { planTunnelTree, planUplinkTree } from "../../tc/plan.ts";
import type { Tree } from "../../tc/tree.ts";
import type { NumberedSlice } from "../slices/model.ts";
import { pathMark } from "../slices/numbers.ts";
import { planClasses, planPathRedirects } from "../slices/plan-classes.ts";
import { planSliceFilter } from "../slices/plan-filter.ts";
import { planIsolation } from "../slices/plan-isolation.ts";
import { filteredSlices, planSliceRefusals } from "../slices/plan-refusals.ts";
import { planSliceRouting } from "../slices/plan-routing.ts";
import { planUntranslatedDrop, planTranslation } from "../slices/plan-translation.ts";
import { planTopologies } from "../slices/topology/plan.ts";
import { planSharedAddresses } from "./ha.ts";
import { planSharedQueues, tunnelRateKbps, type PathWans } from "./plan-shared-queues.ts";
import { planDownloads } from "./plan-downloads.ts";
import type { Site } from "./site.ts";
import { exitTunnels } from "./topology.ts";

/** What only a running daemon knows. */
export interface Findings {
  placed?: PathWans;
  /** The keys of the paths that have carried copies. */
  copying?: readonly string[];
  /** False if the kernel has no flow hashes. */
  canHash?: boolean;
}

export interface SitePlan {
  state: KernelState;
  trees: Tree[];
  egressTables: EgressTable[];
  /** The forwarding sysctls. They are turned on last, after the guards are in place. */
  forwarding: HostSetting[];
  /** The devices whose addresses are announced to their neighbours, once traffic can pass. */
  announced: Device[];
  problems: Problem[];
}

/**
 * Returns `items`, or throws if two have the same key. Two planners that want one object would overwrite each other on
 * every pass.
 */
function unique<Item>(items: Item[], keyOf: (item: Item) => string): Item[] {
  const seen = new Set<string>();
  for (const key of items.map(keyOf)) {
    if (seen.has(key)) throw new Error(`planned twice: ${key}`);
    seen.add(key);
  }
  return items;
}

const uniqueRoutes = incremental((routes: Route[]): Route[] => unique(routes, routeKey));
const uniqueRules = incremental((rules: Rule[]): Rule[] => unique(rules, describeRule));

/** Joins the planners' fragments into one desired state. Throws if two of them plan the same object. */
function merge(fragments: readonly Fragment[]): KernelState {
  const stages = unique(
    fragments.flatMap((fragment) => Object.entries(fragment.stages ?? {})),
    ([stage]) => stage,
  );
  const chains = [
    ...fragments.flatMap((fragment) => fragment.chains ?? []),
    ...assembleBaseChains(Object.fromEntries(stages)),
  ];
  return {
    tunDevices: unique(
      fragments.flatMap((fragment) => fragment.tunDevices ?? []),
      ({ name }) => name,
    ),
    xfrmDevices: fragments.flatMap((fragment) => fragment.xfrmDevices ?? []),
    settings: fragments.flatMap((fragment) => fragment.settings ?? []),
    routes: uniqueRoutes(fragments.flatMap((fragment) => fragment.routes ?? [])),
    rules: uniqueRules(fragments.flatMap((fragment) => fragment.rules ?? [])),
    sets: unique(
      fragments.flatMap((fragment) => fragment.sets ?? []),
      ({ name }) => name.toString(),
    ),
    chains: unique(chains, ({ name }) => name.toString()),
  };
}

/** Lets connected networks and static routes win over the rules that follow, with no copy of them to keep current. */
function planMainFirst({ claim, multiWan }: Site, slices: readonly NumberedSlice[]): Fragment {
  const used = families.filter((family) => multiWan.families.includes(family) || (family === 4 && slices.length > 0));
  const priority = rulePriority(claim, "mainButDefault");
  return { rules: used.map((family): Rule => ({ family, priority, action: mainTable, suppressedLength: 0 })) };
}

/**
 * The planners that a pass runs again only when their arguments have changed. So give each no more than it needs. Those
 * of the rules and the slices go on to do the same for each rule, slice and path.
 */
const plan = {
  wanTables: incremental(planWanTables),
  wanMarks: incremental(planWanMarks),
  wanRules: incremental(planWanRules),
  exitGuard: incremental(planExitGuard),
  wanClamps: incremental(planWanClamps),
  overlaps: incremental(planOverlaps),
  switched: incremental(planSwitched),
  firewall: incremental(planFirewall),
  ipsec: incremental(planIpsec),
  clusterForwards: incremental(planClusterForwards),
  sliceRouting: incremental(planSliceRouting),
  sliceFilter: incremental(planSliceFilter),
  sliceRefusals: incremental(planSliceRefusals),
  translation: incremental(planTranslation),
  topologies: incremental(planTopologies),
  isolation: incremental(planIsolation),
  classes: incremental(planClasses),
  pathRedirects: incremental(planPathRedirects),
  sharedQueues: incremental(planSharedQueues),
  downloads: incremental(planDownloads),
  uplinkTree: incremental(planUplinkTree, ({ device }) => device),
  tunnelTree: incremental(planTunnelTree, ({ device }) => device),
};

/** Plans the HTB tree of each uplink and each tunnel. */
function planTrees(
  { roles, multiWan: { wans }, slices, paths }: Site,
  network: Network,
  placed: PathWans,
): Pick<SitePlan, "trees" | "problems"> {
  const carried = slices
    .filter((slice) => paths.some((path) => path.slice === slice))
    .map(({ number, qos }) => ({ number, qos }));
  const uplinks = [...roles.wans, ...roles.implicitUplinks].flatMap((device) => {
    const mtu = network.devices.get(device)?.mtu;
    const uploadKbps = wans.find((wan) => wan.device === device)?.uploadKbps;
    return mtu === undefined ? [] : plan.uplinkTree({ device, mtu, uploadKbps }, carried);
  });
  const tunnels = paths.map((path) => {
    const { device, mtu, pairing } = path;
    return plan.tunnelTree({
      device,
      mtu,
      overheadBytes: pairing.kind.overheadBytes,
      ceilingKbps: tunnelRateKbps(path, wans, placed),
    });
  });
  const downloads = plan.downloads(wans, carried, paths, network);
  return {
    trees: [...uplinks.map(({ tree }) => tree), ...downloads.trees, ...tunnels].filter((tree) => tree !== undefined),
    problems: [...uplinks, downloads].flatMap(({ problems }) => problems),
  };
}

/**
 * Returns the kernel state that a site needs: devices, routes, rules, nftables, queues and sysctls. It is pure, so the
 * daemon, the dry run, the REST API and the tests all get the same plan. Within a `ResultCache`, a fragment whose inputs are
 * unchanged has the very same objects as in the last plan. The result must not be changed.
 */
export function planSite(site: Site, network: Network, health: WanHealth, findings: Findings = {}): SitePlan {
  const { placed = new Map<string, undefined>(), copying = [], canHash = true } = findings;
  const { claim, roles, multiWan, host, ipsec, usersRouting, paths, translations, clusterNetworks } = site;
  const slices = [...site.slices, ...site.closedSlices];
  const { wans, exits, bypassTables } = multiWan;
  const links: WanLinks = { wans, exits, bypassTables, families: multiWan.families };
  const context = { paths, roles, claim, network, clusterNetworks };
  const filtered = filteredSlices(site.slices, paths, site.firewall);
  const guests = internetGuests(ipsec);
  // The kernel takes no route through a device that is down, or has no address yet.
  const isReady = ({ device }: Route): boolean =>
    device !== undefined &&
    !isTunnelDevice(device, ipsec) &&
    network.devices.get(device)?.up === true &&
    prefixesOf(network.devices.get(device)).length > 0;
  const state = merge([
    planMainFirst(site, slices),
    plan.wanTables(links, claim, network),
    plan.wanMarks(links, roles, claim, network, host.families),
    // `health` gives a policy chain its first content. From then on steering keeps it.
    { chains: links.families.length > 0 ? planPolicies(multiWan, claim, health) : [] },
    // The default policy steers peers' Internet traffic as it does a LAN's.
    plan.wanRules(
      multiWan,
      { ...roles, lans: [...roles.lans, ...exitTunnels(paths), ...(guests ? [guests.device] : [])] },
      claim,
    ),
    plan.exitGuard(exitGuardOf(multiWan, roles, network), claim, network),
    plan.wanClamps(multiWan.wans, network),
    plan.overlaps(links, claim, network),
    planHostTraffic({ multiWan, host, claim, network, health }),
    plan.switched(roles, network),
    planBudgetFilter({ multiWan, host, claim, network, health }, () => paths.map((path) => pathMark(claim, path))),
    planSharedAddresses(network),
    planOthers(site.othersModes, site.firewall.others),
    {
      routes: usersRouting.routes.filter((route) => route.type === "unreachable" || isReady(route)),
      rules: usersRouting.rules,
    },
    { routes: planUsersTunnelRoutes(ipsec, usersRouting.routes, network) },
    ...plan.ipsec(ipsec, { claim, roles, wans, network }),
    plan.firewall(site.firewall),
    plan.clusterForwards(site.firewall.destinationNat, roles.wans, claim),
    plan.sliceRouting(slices, translations, context),
    plan.sliceFilter(slices, translations, { ...context, filtered }),
    plan.sliceRefusals(filtered, paths, site.firewall),
    plan.translation(translations, context),
    plan.topologies(site.slices, translations, context),
    plan.isolation(site.isolations, claim),
    planUntranslatedDrop(site.udpPodPorts),
    plan.classes(site.slices, paths, canHash),
  ]);
  const announced = roles.annotated.flatMap((name) => network.devices.get(name) ?? []);
  const { trees, problems } = planTrees(site, network, placed);
  const shared = plan.sharedQueues({ roles, slices: site.slices, paths }, network, copying);
  return {
    state,
    trees: [...trees, ...shared.trees],
    egressTables: [...plan.pathRedirects(paths), ...shared.egressTables],
    forwarding: planForwarding(multiWan.wans, roles, network),
    announced,
    problems,
  };
}
