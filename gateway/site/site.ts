import { composeFirewall } from "../../cnf/firewall/compose.ts";
import type { Firewall } from "../../cnf/firewall/model.ts";
import type { OthersModes } from "../../cnf/firewall/others.ts";
import { openTunnelsOf } from "../../cnf/ipsec/answers.ts";
import { withFlows } from "../../cnf/ipsec/find-flows.ts";
import { isTunnelDevice } from "../../cnf/ipsec/flows.ts";
import { noIpsecFacts, type InnerRoute, type Ipsec, type IpsecFacts } from "../../cnf/ipsec/model.ts";
import { resolveTunnels } from "../../cnf/ipsec/resolve.ts";
import type { MultiWan } from "../../cnf/model.ts";
import type { Roles } from "../../cnf/roles.ts";
import type { HostTraffic } from "../../cnf/routing/host-traffic.ts";
import { expectedPrefixes, type DeviceInventory } from "../../cnf/routing/inventory.ts";
import { wanKey } from "../../cnf/routing/wans.ts";
import { readApplications, type PodSelection } from "../../cnf/sdewan/applications.ts";
import type { DerivedStatus } from "../../cnf/sdewan/derivation.ts";
import { DerivedResources } from "../../cnf/sdewan/derived.ts";
import { DeviceFinder } from "../../cnf/sdewan/devices.ts";
import { readFirewall } from "../../cnf/sdewan/firewall.ts";
import { SdewanReader } from "../../cnf/sdewan/reader.ts";
import { readRouteRules, readRoutes, type UsersRouting } from "../../cnf/sdewan/routes.ts";
import { distinct } from "../../native/collections/diff.ts";
import type { Problem } from "../../native/errors/problem.ts";
import { hostOf, lengthOf, type Address, type Prefix } from "../../native/net/address.ts";
import { Allocator } from "../../native/net/allocator.ts";
import { followingMoves, type Claim } from "../../native/net/claim.ts";
import type { ForeignRule } from "../../native/net/foreign-rule.ts";
import type { Network } from "../../native/net/network.ts";
import { mainTable } from "../../native/net/routing.ts";
import { LastGood } from "../../native/parsing/last-good.ts";
import type { HaOptions } from "../settings/ha.ts";
import type { PathOptions, KeyOptions } from "../settings/paths.ts";
import { hasLeft } from "../slices/members.ts";
import type { Gateway, NumberedSlice, Path } from "../slices/model.ts";
import { resolveNamespaces, type NamespaceGroup } from "../slices/namespaces.ts";
import { numberPaths, numberSlices, pathsByGateway } from "../slices/numbers.ts";
import type { Isolation } from "../slices/plan-isolation.ts";
import { resolveSlices, type ResolvedSlices, type SliceInputs } from "../slices/resolve.ts";
import { withServiceRules } from "../slices/service-rules.ts";
import { clustersIn, ofKind } from "../slices/summary.ts";
import { resolveTranslations, type Translation } from "../slices/translation.ts";
import type { Inputs } from "../sources/inputs.ts";
import type { WantedName } from "../sources/names.ts";
import type { SiteMemory } from "../store/memory.ts";
import { ineffectiveAdaptives } from "./adaptive.ts";
import { adviceOn, daemonAdviceOn } from "./advice.ts";
import { resolveClosedDevices, reviewDevices } from "./closed-devices.ts";
import { haProblems } from "./ha.ts";
import { resolveHost } from "./host.ts";
import { chooseIdentity, type Identity } from "./identity.ts";
import {
  ineffectiveFirewallRules,
  ineffectiveOpenings,
  ineffectivePolicyRules,
  ineffectiveRoutes,
} from "./ineffective.ts";
import { inventoryOf, localNetworks, withMembers } from "./inventory.ts";
import { avoidForeignRules, type MarkUse } from "./marks.ts";
import {
  activeReleases,
  devicesUnderWans,
  devicesByPreviousRole,
  insideDevices,
  retiredDevices,
  rolesOf,
} from "./roles.ts";
import { isRoutingResource, resolveRouting } from "./routing.ts";
import { namespaceAdvice, resolveServiceContext, type ServiceContext } from "./services.ts";
import { ipsecSurroundings, trafficClosures } from "./surroundings.ts";
import { resolveSiteTopology, withExitsBarred } from "./topology.ts";
import { namesIn } from "./wanted-names.ts";

/** What the command line adds to the input files. */
export interface SiteOptions extends Identity {
  restPort: number;
  healthPort: number;
  /** The name of the chart's Deployment. The chart also has a Service for the daemon's DNS. */
  release?: string;
  /** What host names have resolved to. */
  names?: ReadonlyMap<string, Address[]>;
  /** Other programs' routing rules that come before ours. */
  foreignRules?: readonly ForeignRule[];
  ipsec?: IpsecFacts;
  /** They are read only at a site with IPsec. */
  innerRoutes?: readonly InnerRoute[];
}

/** All inputs as one checked and numbered model. */
export interface Site extends Identity {
  claim: Claim;
  markUses: MarkUse[];
  inventory: DeviceInventory;
  roles: Roles;
  multiWan: MultiWan;
  host: HostTraffic;
  othersModes: OthersModes;
  firewall: Firewall;
  /** It holds keys. */
  ipsec: Ipsec;
  usersRouting: UsersRouting;
  /** Of each CNFService, CNFLocalService and CNFHubSite, by its key. */
  derivedStatuses: ReadonlyMap<string, DerivedStatus>;
  /** The pods to watch for the SdewanApplications. */
  podSelections: PodSelection[];
  slices: NumberedSlice[];
  /** Placeholders for absent slices, which keep their devices and subnets closed. */
  closedSlices: NumberedSlice[];
  gateways: Gateway[];
  paths: Path[];
  /** The same paths, by their gateway's key. */
  gatewayPaths: ReadonlyMap<string, readonly Path[]>;
  translations: Translation[];
  /** Of every slice, also those with no network. */
  namespaceGroups: NamespaceGroup[];
  isolations: Isolation[];
  services: ServiceContext;
  /** The pod's ports for every UDP `reach` in the settings, whether its slice is there or not. */
  udpPodPorts: number[];
  clusterNetworks: Prefix[];
  wantedNames: WantedName[];
  /** Problems that only a daemon may report, as `check` does not see a hub. */
  daemonAdvice: Problem[];
  /** Resolvers to ask through the WANs. */
  nameservers: Address[];
  /** The slices whose peers are not told of the WANs and the problems. */
  untoldSlices: string[];
  /** Undefined at a site with one gateway. */
  ha: HaOptions | undefined;
  pathOptions: PathOptions;
  keyOptions: KeyOptions;
  problems: Problem[];
  /** For the next plan. */
  memory: SiteMemory;
}

/**
 * Whether this site may have slices that we cannot see. That is so if a slice's resource is too broken to read, if a
 * source is unreadable at a site that seems to use slices, or if the resources name only other clusters.
 */
function mayMissSlices(inputs: Inputs, cluster: string | undefined, resolved: ResolvedSlices): boolean {
  const { slicesUnread, resources, settings } = inputs;
  if (settings.onlySlices?.length === 0) return false;
  const clusters = clustersIn(resources);
  const isExpected = cluster !== undefined || settings.slices.size > 0 || ofKind(resources, "Secret").length > 0;
  return (
    resolved.isPartial || (slicesUnread && isExpected) || (clusters.length > 0 && !clusters.includes(cluster ?? ""))
  );
}

/**
 * Checks all inputs against each other and the host's network, and returns the numbered model that `planSite` takes.
 * Bad input becomes `problems`, and does not throw. `memory` is that of the previous site, and the result has the one
 * for the next call.
 *
 * It is pure: the same inputs, network, memory and time give the same site.
 */
export function resolveSite(
  inputs: Inputs,
  options: SiteOptions,
  network: Network,
  memory: SiteMemory,
  nowMs: number,
): Site {
  const { settings, claim } = inputs;
  const lastGood = new LastGood(memory.objects);
  const allocator = new Allocator(memory.allocations);
  const { identity, problems: identityProblems } = chooseIdentity(options, inputs, memory.identity);
  const { value: seen, problems: inventoryProblems } = inventoryOf(network, inputs, lastGood);
  const previousMembers = memory.members.filter((member) => !hasLeft(member, expectedPrefixes(member.device, seen)));
  const released = activeReleases(settings, memory);
  const inventory = withMembers(
    seen,
    previousMembers.filter(({ device }) => !released.includes(device)),
    inputs,
  );

  const otherResources = inputs.resources.filter((resource) => !isRoutingResource(resource));
  const sdewan = new SdewanReader(otherResources, identity.purpose, lastGood);
  const dates = { nowMs, warnMs: settings.keys.warnMs };
  const tunnels = resolveTunnels(
    {
      reader: sdewan,
      resources: otherResources,
      facts: options.ipsec ?? noIpsecFacts,
      names: options.names ?? new Map(),
      network,
      dates,
    },
    lastGood,
    allocator,
  );
  const finder = new DeviceFinder(inventory, sdewan, tunnels);
  const derived = new DerivedResources(sdewan, finder, options.names ?? new Map(), lastGood);
  const applications = readApplications(sdewan, finder, claim, inputs.hasClusterApi ? inputs.selectedPods : undefined);
  const usersRouting = {
    routes: readRoutes(sdewan, finder, derived, network),
    rules: [...applications.rules, ...readRouteRules(sdewan, finder, claim)],
  };
  const usersDefaults = usersRouting.routes.filter(
    ({ table, destination, device }) =>
      table === mainTable && lengthOf(destination) === 0 && !isTunnelDevice(device, tunnels),
  );
  const formerWans = devicesByPreviousRole(memory, ({ role }) => role === "wan");
  const formerInside = devicesByPreviousRole(memory, ({ role, hadAddress }) => role !== "wan" && hadAddress);
  const routing = resolveRouting(
    {
      inventory,
      intents: [settings.routing, inputs.mwan3],
      resources: inputs.resources.filter(isRoutingResource),
      purpose: identity.purpose,
      allocations: memory.allocations,
      usersDefaults,
      former: memory.nextHops,
      formerWans,
      formerInside,
      claim,
      failback: settings.failback,
      formerDelegations: memory.delegations,
    },
    lastGood,
    allocator,
  );
  const { multiWan, intent } = routing;

  const roleInputs = { inventory, settings, memory, multiWan, lowerDevices: routing.lowerDevices };
  const retired = distinct([...retiredDevices(roleInputs), ...devicesUnderWans(roleInputs)]);
  const networks = localNetworks(roleInputs, inputs);
  const wanNetworks = networks.flatMap(({ isWan, prefix }) => (isWan ? prefix : []));
  const wanAddresses = [...wanNetworks.map(hostOf), ...multiWan.wans.flatMap(({ nextHop }) => nextHop ?? [])];
  const sliceInputs: SliceInputs = {
    cluster: identity.cluster,
    onlySlices: settings.onlySlices,
    peers: settings.peers,
    dialOnly: settings.dialOnly,
    names: options.names ?? new Map(),
    resources: otherResources,
    options: settings.slices,
    previousMembers,
    wanAddresses,
    insideDevices: insideDevices(roleInputs, retired).map((name) => ({
      name,
      prefixes: expectedPrefixes(name, inventory),
    })),
    networks,
    ownPorts: [options.restPort, options.healthPort],
    dates,
  };
  const resolved = resolveSlices(sliceInputs, lastGood);
  const closedDevices = resolveClosedDevices(roleInputs, sliceInputs, resolved);
  const attached = resolved.slices.flatMap(({ attachment }) => attachment ?? []);
  const roles = rolesOf(roleInputs, retired, [...attached, ...closedDevices.closed.map(({ device }) => device)]);
  const topology = resolveSiteTopology(inputs, roleInputs, sliceInputs, resolved, closedDevices.slices, roles);
  const numbered = numberSlices([...topology.slices, ...topology.closedSlices], allocator);
  const slices = numbered.slice(0, resolved.slices.length);
  const paths = numberPaths(topology.gateways, slices, allocator);
  const marked = { multiWan, slices: numbered, paths, ipsec: openTunnelsOf(tunnels) };
  const marks = avoidForeignRules(marked, claim, options.foreignRules ?? [], allocator);
  const namespaces = resolveNamespaces(resolved.profiles, settings.slices, memory.isolated);
  const { hasClusterApi, inPod } = inputs;
  const translated = resolveTranslations(
    slices,
    {
      options: settings.slices,
      names: options.names ?? new Map(),
      services: inputs.exposedServices,
      network,
      inPod,
      withNamespaces: namespaces.groups.flatMap(({ slice, members }) => (hasClusterApi && members[0] ? slice : [])),
    },
    allocator,
  );
  const host = resolveHost(inputs, multiWan, roles, network, memory);
  const isUnsure = mayMissSlices(inputs, identity.cluster, resolved);
  const devices = reviewDevices(roleInputs, roles, closedDevices, attached, isUnsure);

  const serverPorts = paths.flatMap(({ pairing: { role, protocol }, port }) =>
    role === "Server" ? [{ protocol, port }] : [],
  );
  const inputPolicy = {
    ...options,
    tunnels: serverPorts,
    open: settings.allowInput,
    partnerPort: settings.ha?.port,
    inPod,
  };
  const services = resolveServiceContext(inputs, inputPolicy, { slices, roles, network });
  const users = readFirewall({
    reader: sdewan,
    finder,
    derived,
    claim: marks.claim,
    managed: [...roles.wans, ...roles.lans, ...roles.attachments],
    outside: [...roles.wans, ...roles.retired, ...(inPod ? [] : roles.implicitUplinks)],
  });
  const surroundings = ipsecSurroundings(inputs, network, roles, multiWan, usersRouting);
  const ipsec = withFlows(tunnels, surroundings, options.innerRoutes ?? []);
  const closures = {
    ...trafficClosures(multiWan, slices, paths, translated.translations),
    ipsec: ipsec.value,
    undecided: devices.undecided,
    wanNetworks,
  };
  return {
    ...identity,
    claim: marks.claim,
    markUses: marks.uses,
    inventory,
    roles,
    multiWan: withExitsBarred(multiWan, slices, paths, roles),
    host: host.traffic,
    othersModes: host.othersModes,
    firewall: withServiceRules(
      composeFirewall({
        roles,
        wans: multiWan.wans,
        policy: inputPolicy,
        claim,
        user: users,
        usersRoutes: usersRouting.routes,
        closures,
        othersModes: host.othersModes,
        everLans: host.memory.everLans,
        network,
      }),
      translated.translations,
      paths,
    ),
    ipsec: ipsec.value,
    usersRouting: {
      ...usersRouting,
      rules: usersRouting.rules.map((rule) => ({ ...rule, mark: rule.mark && followingMoves(marks.claim, rule.mark) })),
    },
    derivedStatuses: derived.statuses,
    podSelections: applications.selections,
    slices,
    closedSlices: numbered.slice(slices.length),
    gateways: topology.gateways,
    paths,
    gatewayPaths: pathsByGateway(paths),
    translations: translated.translations,
    namespaceGroups: namespaces.groups,
    isolations: slices
      .filter(({ name }) => (inPod || hasClusterApi) && namespaces.isolated.has(name))
      .map((slice) => ({ slice, coversAttachment: hasClusterApi })),
    services: services.value,
    udpPodPorts: translated.udpPodPorts,
    clusterNetworks: inputs.clusterNetworks,
    wantedNames: [...namesIn(slices, paths, inputs), ...derived.wantedNames, ...tunnels.peerNames],
    daemonAdvice: [
      ...daemonAdviceOn(inputs, slices),
      ...namespaceAdvice(inputs, namespaces.groups, services.value),
      ...applications.daemonAdvice,
    ],
    nameservers: settings.nameservers,
    untoldSlices: slices.flatMap(({ name }) =>
      (settings.slices.get(name)?.tellPeers ?? settings.tellPeers) ? [] : name,
    ),
    ha: settings.ha,
    pathOptions: settings.paths,
    keyOptions: settings.keys,
    problems: [
      inputs.problems,
      inventoryProblems,
      identityProblems,
      sdewan.problems,
      tunnels.problems,
      ipsec.problems,
      routing.problems,
      resolved.problems,
      topology.problems,
      namespaces.problems,
      translated.problems,
      services.problems,
      devices.problems,
      host.problems,
      marks.problems,
      haProblems(inputs, roles, network),
      ineffectivePolicyRules(multiWan, intent, slices),
      ineffectiveFirewallRules(users, roles, slices, closures.hasExposed),
      ineffectiveRoutes(usersRouting, slices),
      ineffectiveAdaptives(multiWan.wans),
      ineffectiveOpenings(inputPolicy, roles, users),
      adviceOn(settings, inventory, multiWan, roles.lans, slices, resolved.gateways),
    ].flat(),
    memory: {
      identity,
      objects: lastGood.kept,
      nextHops: new Map(
        multiWan.wans.flatMap((wan) => (wan.nextHop && wan.learned ? [[wanKey(wan), wan.nextHop] as const] : [])),
      ),
      ...closedDevices.memory,
      ...topology.memory,
      isolated: namespaces.isolated,
      ...devices.memory,
      ...host.memory,
      delegations: routing.delegations,
      allocations: allocator.allocations,
    },
  };
}
