import { readOvnNetwork } from "../../cnf/annotations/ovn-network.ts";
import type { PodDevice } from "../../cnf/annotations/pod-devices.ts";
import type { InputPolicy } from "../../cnf/firewall/plan.ts";
import type { NumberedWan, Roles, Wan } from "../../cnf/model.ts";
import { expectedPrefixes, resolveWans, wanKey, type Surroundings } from "../../cnf/routing/wans.ts";
import { Allocator } from "../../native/values/allocator.ts";
import type { Claim } from "../../native/values/claim.ts";
import { isTunnelDeviceName, loopback, type DeviceName } from "../../native/values/device-name.ts";
import { distinct } from "../../native/values/diff.ts";
import { limits } from "../../native/values/limits.ts";
import { didYouMean } from "../../native/values/near-miss.ts";
import type { Network } from "../../native/values/network.ts";
import { interfaceSubject, problem, type Problem } from "../../native/values/problem.ts";
import { resourceKey, type Resource } from "../../native/values/resource.ts";
import type { Settings } from "../settings/settings.ts";
import type { Gateway, NumberedSlice, Path, Slice } from "../slices/model.ts";
import { numberPaths, numberSlices } from "../slices/numbers.ts";
import { clustersIn } from "../slices/outline.ts";
import { resolveSlices } from "../slices/resolve.ts";
import type { Inputs } from "../sources/inputs.ts";
import { LastGood } from "../store/last-good.ts";
import type { SiteMemory } from "../store/memory.ts";

/** What the command line adds to the input files. */
export interface SiteOptions {
  cluster?: string;
  restPort: number;
  healthPort: number;
}

/** All inputs as one checked and numbered model. */
export interface Site {
  cluster?: string;
  claim: Claim;
  podDevices: PodDevice[];
  roles: Roles;
  wans: NumberedWan[];
  input: InputPolicy;
  slices: NumberedSlice[];
  gateways: Gateway[];
  paths: Path[];
  problems: Problem[];
  /** For the next plan. */
  memory: SiteMemory;
}

function chooseCluster(
  given: string | undefined,
  resources: readonly Resource[],
  problems: Problem[],
): string | undefined {
  const named = clustersIn(resources);
  const cluster = given ?? (named.length === 1 ? named[0] : undefined);
  if (named.length > 0 && !named.includes(cluster ?? "")) {
    const message = `No slice resource is for ${cluster ? `cluster ${cluster}` : "a known cluster"}. Set --cluster to one of: ${named.join(", ")}.`;
    problems.push(
      problem("cluster-unknown", { object: `Cluster/${cluster ?? ""}` }, message, cluster ? "warning" : "error"),
    );
  }
  return cluster;
}

function surroundingsOf(
  inputs: Inputs,
  network: Network,
  lastGood: LastGood<Resource[]>,
  problems: Problem[],
): Surroundings {
  const ovnNetworks = inputs.resources
    .filter(({ kind }) => kind === "Network" || kind === "ProviderNetwork")
    .flatMap((resource) => {
      const outcome = lastGood.read(
        resourceKey(resource),
        { value: [resource], problems: [] },
        ([version = resource]) => readOvnNetwork(version),
      );
      problems.push(...outcome.problems);
      return outcome.value ?? [];
    });
  return { podDevices: inputs.podDevices, ovnNetworks, network };
}

/** Options may come before their slice does, so only a likely slip is worth a word. */
function unknownSlices(settings: Settings, slices: readonly Slice[]): Problem[] {
  const names = slices.map(({ name }) => name);
  return [...settings.slices.keys()].flatMap((name) => {
    const hint = names.includes(name)
      ? ""
      : didYouMean(
          name,
          names.filter((known) => !settings.slices.has(known)),
        );
    return hint
      ? problem(
          "slice-unknown",
          { object: `Slice/${name}` },
          `The settings name a slice ${name}, and there is none.${hint}`,
        )
      : [];
  });
}

function numberWans(wans: readonly Wan[], allocator: Allocator, problems: Problem[]): NumberedWan[] {
  const message = `One daemon runs at most ${limits.wans} WANs, each address family counted. This one is not used.`;
  problems.push(
    ...wans.slice(limits.wans).map(({ device }) => problem("limit-exceeded", interfaceSubject(device), message)),
  );
  const used = wans.slice(0, limits.wans);
  const numberOf = allocator.assign("wans", limits.wans, used.map(wanKey));
  return used.map((wan) => ({ ...wan, number: numberOf(wanKey(wan)) }));
}

/** Pure: the same inputs, network, memory and time give the same site. */
export function resolveSite(
  inputs: Inputs,
  options: SiteOptions,
  network: Network,
  memory: SiteMemory,
  nowMs: number,
): Site {
  const { settings, podDevices, resources } = inputs;
  const problems = [...inputs.problems];
  const lastGood = new LastGood(memory.objects);
  const allocator = new Allocator(memory.allocations);
  const cluster = chooseCluster(options.cluster, resources, problems);

  const around = surroundingsOf(inputs, network, lastGood, problems);
  const chosen = [...settings.slices.values()].flatMap((slice) => slice.interface ?? []);
  const allWans = resolveWans(settings.wans, [...settings.lans, ...chosen], around, memory.nextHops);
  const wanDevices = distinct(allWans.map(({ device }) => device));
  const annotated = podDevices.map(({ name }) => name);
  const inside = distinct([...annotated, ...settings.lans]).filter((name) => !wanDevices.includes(name));
  const isHostDevice = (name: DeviceName): boolean => name !== loopback && !isTunnelDeviceName(name);

  const resolved = resolveSlices(
    {
      cluster,
      resources,
      options: settings.slices,
      insideDevices: inside.map((name) => ({ name, prefixes: expectedPrefixes(name, around) })),
      networks: distinct([...network.devices.keys(), ...annotated])
        .filter(isHostDevice)
        .flatMap((device) => expectedPrefixes(device, around).map((prefix) => ({ device, prefix }))),
      ownPorts: [options.restPort, options.healthPort],
      nowMs,
    },
    lastGood,
  );
  problems.push(...resolved.problems, ...unknownSlices(settings, resolved.slices));

  const wans = numberWans(allWans, allocator, problems);
  const slices = numberSlices(resolved.slices, allocator);
  const paths = numberPaths(resolved.gateways, slices, allocator);
  const attachments = slices.flatMap(({ attachment }) => attachment ?? []);
  const uplink = wans.some(({ family }) => family === 4)
    ? undefined
    : network.defaultRoutes.find(({ family }) => family === 4);
  const serverPorts = paths.flatMap(({ pairing: { role, protocol }, port }) =>
    role === "Server" ? [{ protocol, port }] : [],
  );
  return {
    cluster,
    claim: settings.claim,
    podDevices,
    roles: {
      wans: wanDevices,
      // A device that is set aside for a slice stays closed until the slice is there.
      lans: inside.filter((name) => !attachments.includes(name) && !chosen.includes(name)),
      attachments: distinct([...attachments, ...chosen]),
      implicitUplinks: uplink && ![...inside, ...chosen, ...wanDevices].includes(uplink.device) ? [uplink.device] : [],
      annotated,
    },
    wans,
    input: {
      restPort: options.restPort,
      healthPort: options.healthPort,
      open: [...serverPorts, ...settings.allowInput],
      inPod: inputs.inPod,
    },
    slices,
    gateways: resolved.gateways,
    paths,
    problems,
    memory: {
      objects: lastGood.kept,
      nextHops: new Map(
        wans.flatMap((wan) => (wan.nextHop && wan.learned ? [[wanKey(wan), wan.nextHop] as const] : [])),
      ),
      allocations: allocator.allocations,
    },
  };
}
