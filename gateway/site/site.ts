import { readOvnNetwork } from "../../cnf/annotations/ovn-network.ts";
import { composeFirewall } from "../../cnf/firewall/compose.ts";
import type { Firewall } from "../../cnf/firewall/model.ts";
import { mergeIntents } from "../../cnf/intent.ts";
import type { MultiWan } from "../../cnf/model.ts";
import type { Roles } from "../../cnf/roles.ts";
import { InterfaceNames } from "../../cnf/routing/interfaces.ts";
import { resolveMultiWan } from "../../cnf/routing/resolve.ts";
import { expectedPrefixes, type Surroundings } from "../../cnf/routing/surroundings.ts";
import { wanKey } from "../../cnf/routing/wans.ts";
import { DeviceFinder } from "../../cnf/sdewan/devices.ts";
import { readFirewall } from "../../cnf/sdewan/firewall.ts";
import { readRoutingIntent } from "../../cnf/sdewan/multi-wan.ts";
import { SdewanReader } from "../../cnf/sdewan/reader.ts";
import { readRouteRules, readRoutes } from "../../cnf/sdewan/routes.ts";
import { lengthOf, parseAddress, type Address, type Prefix } from "../../native/values/address.ts";
import { Allocator } from "../../native/values/allocator.ts";
import type { Claim } from "../../native/values/claim.ts";
import { isTunnelDeviceName, loopback, type DeviceName } from "../../native/values/device-name.ts";
import { distinct } from "../../native/values/diff.ts";
import { LastGood } from "../../native/values/last-good.ts";
import type { Network } from "../../native/values/network.ts";
import type { Problem } from "../../native/values/problem.ts";
import { resourceKey, type Resource } from "../../native/values/resource.ts";
import { mainTable, type Route, type Rule } from "../../native/values/routing.ts";
import type { PathOptions } from "../paths/options.ts";
import type { KeyOptions } from "../settings/paths.ts";
import type { Gateway, NumberedSlice, Path } from "../slices/model.ts";
import { numberPaths, numberSlices } from "../slices/numbers.ts";
import { resolveSlices, type ResolvedSlices } from "../slices/resolve.ts";
import { resolveTranslations, type Translation } from "../slices/translation.ts";
import type { Inputs } from "../sources/inputs.ts";
import type { SiteMemory } from "../store/memory.ts";
import { adviceOn } from "./advice.ts";
import { chooseIdentity, type Identity } from "./identity.ts";
import type { WantedName } from "./names.ts";

/** What the command line adds to the input files. */
export interface SiteOptions extends Identity {
  restPort: number;
  healthPort: number;
  /** What host names have resolved to. */
  names?: ReadonlyMap<string, Address[]>;
}

/** All inputs as one checked and numbered model. */
export interface Site extends Identity {
  claim: Claim;
  around: Surroundings;
  roles: Roles;
  multiWan: MultiWan;
  firewall: Firewall;
  /** From CNFRoutes and CNFRouteRules. */
  usersRouting: { routes: Route[]; rules: Rule[] };
  slices: NumberedSlice[];
  gateways: Gateway[];
  paths: Path[];
  translations: Translation[];
  /** Of every `reach` in the settings, whether its slice is there or not. */
  udpPodPorts: number[];
  clusterNetworks: Prefix[];
  wantedNames: WantedName[];
  pathOptions: PathOptions;
  keyOptions: KeyOptions;
  problems: Problem[];
  /** For the next plan. */
  memory: SiteMemory;
}

/** What the steps of one resolution share. */
interface Resolution {
  inputs: Inputs;
  options: SiteOptions;
  memory: SiteMemory;
  lastGood: LastGood<Resource[]>;
  problems: Problem[][];
}

function chosenAttachments({ settings }: Inputs): DeviceName[] {
  return [...settings.slices.values()].flatMap((slice) => slice.interface ?? []);
}

function surroundingsOf(network: Network, { inputs, lastGood, problems }: Resolution): Surroundings {
  const ovnNetworks = inputs.resources
    .filter(({ kind }) => kind === "Network" || kind === "ProviderNetwork")
    .flatMap((resource) => {
      const outcome = lastGood.read(
        resourceKey(resource),
        { value: [resource], problems: [] },
        ([version = resource]) => readOvnNetwork(version),
      );
      problems.push(outcome.problems);
      return outcome.value ?? [];
    });
  const { wans: listedWans, lans } = inputs.settings;
  return {
    podDevices: inputs.podDevices,
    ovnNetworks,
    network,
    listedWans,
    listedInside: [...lans, ...chosenAttachments(inputs)],
  };
}

function slicesOf(
  { wans, inside }: { wans: DeviceName[]; inside: DeviceName[] },
  around: Surroundings,
  cluster: string | undefined,
  nowMs: number,
  resolution: Resolution,
): ResolvedSlices {
  const { inputs, options, memory, lastGood } = resolution;
  const devices = distinct([...around.network.devices.keys(), ...around.podDevices.map(({ name }) => name)]);
  return resolveSlices(
    {
      cluster,
      onlySlices: inputs.settings.onlySlices,
      peers: inputs.settings.peers,
      dialOnly: inputs.settings.dialOnly,
      names: options.names ?? new Map(),
      resources: inputs.resources,
      options: inputs.settings.slices,
      formerAttachments: memory.attachments,
      insideDevices: inside.map((name) => ({ name, prefixes: expectedPrefixes(name, around) })),
      networks: [
        ...inputs.clusterNetworks.map((prefix) => ({ prefix })),
        ...devices
          .filter((device) => device !== loopback && !isTunnelDeviceName(device))
          .flatMap((device) =>
            expectedPrefixes(device, around).map((prefix) => ({ device, prefix, isWan: wans.includes(device) })),
          ),
      ],
      ownPorts: [options.restPort, options.healthPort],
      dates: { nowMs, warnMs: inputs.settings.keys.warnMs },
    },
    lastGood,
  );
}

function rolesOf(
  { wans }: MultiWan,
  inside: DeviceName[],
  attached: DeviceName[],
  around: Surroundings,
  inputs: Inputs,
): Roles {
  const wanDevices = distinct(wans.map(({ device }) => device));
  // A device that is set aside for a slice stays closed until the slice is there.
  const attachments = distinct([...attached, ...chosenAttachments(inputs)]);
  const hasWan = wans.some(({ family, enabled }) => family === 4 && enabled);
  const uplink = hasWan ? undefined : around.network.defaultRoutes.find(({ family }) => family === 4)?.device;
  return {
    wans: wanDevices,
    lans: inside.filter((name) => !attachments.includes(name)),
    attachments,
    implicitUplinks: uplink && ![...inside, ...attachments, ...wanDevices].includes(uplink) ? [uplink] : [],
    annotated: around.podDevices.map(({ name }) => name),
  };
}

function namesIn(slices: readonly NumberedSlice[], paths: readonly Path[], { settings }: Inputs): WantedName[] {
  // Also of an entry that is refused for what its name resolves to, or it would be forgotten and admitted in turns.
  const exposed = slices.flatMap(({ name, subject }) =>
    (settings.slices.get(name)?.expose ?? []).map(({ to }) => ({ name: to.host, isOutside: false, subject })),
  );
  const dialled = paths.flatMap(({ pairing, subject }) =>
    pairing.hosts.map((name) => ({ name, isOutside: true, subject })),
  );
  // The later of two with one name counts, and the hub must not decide how a Service's is resolved.
  return [...dialled, ...exposed].filter(({ name }) => !parseAddress(name));
}

/** Pure: the same inputs, network, memory and time give the same site. */
export function resolveSite(
  inputs: Inputs,
  options: SiteOptions,
  network: Network,
  memory: SiteMemory,
  nowMs: number,
): Site {
  const { settings, claim } = inputs;
  const resolution: Resolution = {
    inputs,
    options,
    memory,
    lastGood: new LastGood(memory.objects),
    problems: [inputs.problems],
  };
  const allocator = new Allocator(memory.allocations);
  const { identity, problems: identityProblems } = chooseIdentity(options, inputs, memory.identity);
  const around = surroundingsOf(network, resolution);

  const sdewan = new SdewanReader(inputs.resources, identity.purpose, resolution.lastGood);
  const finder = new DeviceFinder(around, sdewan);
  const usersRouting = { routes: readRoutes(sdewan, finder, network), rules: readRouteRules(sdewan, claim) };
  const intent = mergeIntents([settings.routing, inputs.mwan3, readRoutingIntent(sdewan)]);
  const usersDefaults = usersRouting.routes.filter(
    ({ table, destination }) => table === mainTable && lengthOf(destination) === 0,
  );
  const names = new InterfaceNames(intent, around);
  const routing = resolveMultiWan(
    { around, intent, names, usersDefaults, former: memory.nextHops, claim, failback: settings.failback },
    allocator,
  );
  const { multiWan } = routing;

  const inside = distinct([...around.podDevices.map(({ name }) => name), ...settings.lans]).filter(
    (name) => !multiWan.wans.some(({ device }) => device === name),
  );
  const resolved = slicesOf(
    { wans: multiWan.wans.map(({ device }) => device), inside },
    around,
    identity.cluster,
    nowMs,
    resolution,
  );
  const slices = numberSlices(resolved.slices, allocator);
  const paths = numberPaths(resolved.gateways, slices, allocator);
  const translated = resolveTranslations(
    slices,
    { options: settings.slices, names: options.names ?? new Map(), network, inPod: inputs.inPod },
    allocator,
  );
  const roles = rolesOf(
    multiWan,
    inside,
    slices.flatMap(({ attachment, bystanders }) => [attachment ?? [], bystanders].flat()),
    around,
    inputs,
  );

  const serverPorts = paths.flatMap(({ pairing: { role, protocol }, port }) =>
    role === "Server" ? [{ protocol, port }] : [],
  );
  const inputPolicy = { ...options, tunnels: serverPorts, open: settings.allowInput, inPod: inputs.inPod };
  const users = readFirewall({
    reader: sdewan,
    finder,
    claim,
    managed: [...roles.wans, ...roles.lans, ...roles.attachments],
  });
  return {
    ...identity,
    claim,
    around,
    roles,
    multiWan,
    firewall: composeFirewall(roles, inputPolicy, claim, users, usersRouting.routes),
    usersRouting,
    slices,
    gateways: resolved.gateways,
    paths,
    translations: translated.translations,
    udpPodPorts: translated.udpPodPorts,
    clusterNetworks: inputs.clusterNetworks,
    wantedNames: namesIn(slices, paths, inputs),
    pathOptions: settings.paths,
    keyOptions: settings.keys,
    problems: [
      ...resolution.problems,
      identityProblems,
      sdewan.problems,
      routing.problems,
      resolved.problems,
      translated.problems,
      adviceOn(settings, multiWan, slices, resolved.gateways),
    ].flat(),
    memory: {
      identity,
      objects: resolution.lastGood.kept,
      nextHops: new Map(
        multiWan.wans.flatMap((wan) => (wan.nextHop && wan.learned ? [[wanKey(wan), wan.nextHop] as const] : [])),
      ),
      attachments: new Map(slices.flatMap(({ name, attachment }) => (attachment ? [[name, attachment] as const] : []))),
      allocations: allocator.allocations,
    },
  };
}
