import { isDeepStrictEqual } from "node:util";
import { distinct } from "../../native/collections/diff.ts";
import { incremental } from "../../native/collections/incremental.ts";
import { problem, type Problem, type Subject } from "../../native/errors/problem.ts";
import {
  contains,
  isPrivate,
  outermost,
  prefixFrom,
  without,
  type Address,
  type Prefix,
} from "../../native/net/address.ts";
import { objectName } from "../../native/parsing/fields.ts";
import type { LastGood } from "../../native/parsing/last-good.ts";
import { limits } from "../../native/parsing/limits.ts";
import { problemAt } from "../../native/parsing/origin.ts";
import type { Resource } from "../../native/parsing/resource.ts";
import { unshaped } from "../../tc/profile.ts";
import type { SliceOptions } from "../settings/slices.ts";
import { findAttachment, liesWithin, type InsideDevice } from "./attachments.ts";
import { noClasses } from "./classes.ts";
import { resolveGateways } from "./gateways.ts";
import type { Member, SliceSummary } from "./members.ts";
import type { Gateway, Pairing, Slice } from "./model.ts";
import type { SliceProfile } from "./namespaces.ts";
import type { CertificateDates } from "./pairing.ts";
import {
  checkSliceConfig,
  guessedSubnet,
  readProfile,
  readSliceConfig,
  whySubnetRefused,
  type LocalNetwork,
  type SliceConfig,
} from "./slice-config.ts";
import { ofKind, summarizeConfig, summarizeGateway, type ConfigSummary, type GatewaySummary } from "./summary.ts";

export interface SliceInputs {
  cluster: string | undefined;
  onlySlices?: readonly string[];
  peers?: readonly string[];
  dialOnly: boolean;
  names: ReadonlyMap<string, Address[]>;
  resources: readonly Resource[];
  options: ReadonlyMap<string, SliceOptions>;
  previousMembers: readonly Member[];
  /** The WANs' own addresses and next hops. */
  wanAddresses: readonly Address[];
  insideDevices: readonly InsideDevice[];
  /** Of every device but our own tunnels. */
  networks: readonly LocalNetwork[];
  ownPorts: readonly number[];
  dates: CertificateDates;
}

export interface ResolvedSlices {
  slices: Slice[];
  gateways: Gateway[];
  /** For every slice whose subnet is known, even if the slice is refused. */
  summaries: SliceSummary[];
  /** Of every slice, also those with no network. */
  profiles: SliceProfile[];
  /** A resource of this cluster is too broken to tell its slice's subnet. */
  isPartial: boolean;
  problems: Problem[];
}

/** A slice before its gateways and its device are known. */
interface SliceCandidate extends SliceConfig {
  name: string;
  subject: Subject;
  /** False if its subnet is refused. Its gateways then do not run. */
  runs: boolean;
}

/** This cluster's resources, and the last good versions of its gateways. */
interface ClusterResources {
  configs: ConfigSummary[];
  withoutNetwork: ConfigSummary[];
  gateways: GatewaySummary[];
  previousGateways: GatewaySummary[];
}

function selectClusterResources(
  { cluster, onlySlices, resources }: SliceInputs,
  lastGood: LastGood<Resource[]>,
): ClusterResources {
  // A resource that names no cluster counts as ours, so that it is checked and its error is reported.
  const isOurs = (summary: { cluster?: string; labelledCluster?: string; slice: string }): boolean =>
    cluster !== undefined &&
    (onlySlices?.includes(summary.slice) ?? true) &&
    [summary.cluster ?? cluster, summary.labelledCluster].includes(cluster);
  const gateways = ofKind(resources, "WorkerSliceGateway").map(summarizeGateway).filter(isOurs);
  const configs = ofKind(resources, "WorkerSliceConfig").map(summarizeConfig).filter(isOurs);
  return {
    gateways,
    configs: configs.filter(({ hasNetwork }) => hasNetwork),
    withoutNetwork: configs.filter(({ hasNetwork }) => !hasNetwork),
    previousGateways: gateways
      .flatMap(({ key }) => lastGood.previous.get(key)?.slice(0, 1) ?? [])
      .map(summarizeGateway),
  };
}

function localSubnets(gateways: readonly GatewaySummary[], name: string): Prefix[] {
  return gateways.flatMap(({ slice, localSubnet }) => (slice === name && localSubnet ? [localSubnet] : []));
}

/** This cluster's parts of a subnet, as any of the slice's resources has them. */
function partsOf(name: string, subnet: Prefix, ours: ClusterResources): Prefix[] {
  const configured = ours.configs.flatMap(({ slice, resource }) =>
    slice === name ? (readSliceConfig(resource).value?.localSubnet ?? []) : [],
  );
  const all = [...localSubnets([...ours.previousGateways, ...ours.gateways], name), ...configured];
  return distinct(all).filter((part) => contains(subnet, part));
}

/** Returns the gateway's subnets and address that must lie inside its slice's subnet. */
function requiredRangesOf({ localSubnet, remoteSubnet, vpnIp }: GatewaySummary): (Prefix | Address)[] {
  return [localSubnet, remoteSubnet, vpnIp].filter((need) => need !== undefined);
}

function previousAttachment({ previousMembers }: SliceInputs, name: string): Member | undefined {
  return previousMembers.find(({ slice, wasAttached }) => wasAttached && slice === name);
}

/**
 * Returns the networks that no slice may overlap: all of this host's, except on devices that a slice could be attached
 * to.
 */
function foreignNetworks(inputs: SliceInputs, ours: ClusterResources): LocalNetwork[] {
  const claimed = [
    ...[...ours.gateways, ...ours.previousGateways].map(({ localSubnet }) => localSubnet),
    ...ours.configs.map(({ resource }) => readSliceConfig(resource).value?.localSubnet),
  ].filter((subnet) => subnet !== undefined);
  const attachable = new Set([
    ...[...inputs.options.values()].map((options) => options.interface),
    ...inputs.insideDevices
      .filter((device) => claimed.some((subnet) => liesWithin(subnet, device)))
      .map(({ name }) => name),
    ...inputs.previousMembers.flatMap(({ device, wasAttached }) => (wasAttached ? device : [])),
  ]);
  return inputs.networks.filter(({ device }) => !device || !attachable.has(device));
}

/**
 * Whether local evidence confirms that the subnet is the slice's: a device's address, the settings, or an earlier
 * attachment.
 */
function isConfirmedLocally(name: string, subnet: Prefix, ours: ClusterResources, inputs: SliceInputs): boolean {
  const { interface: chosen, expose = [], reach = [] } = inputs.options.get(name) ?? {};
  const addresses = [...expose.flatMap(({ address }) => address ?? []), ...reach.map(({ to }) => to.host)];
  const parts = partsOf(name, subnet, ours);
  return (
    addresses.some((address) => contains(subnet, address)) ||
    previousAttachment(inputs, name)?.subnet === subnet ||
    inputs.networks.some(({ device, prefix }) => device && device === chosen && contains(subnet, prefix)) ||
    inputs.insideDevices.some((device) => parts.some((part) => liesWithin(part, device)))
  );
}

/**
 * Returns the slices, sorted by name: one for each WorkerSliceConfig, and an unshaped one for gateways that have no
 * valid config. Adds what is wrong to `problems`.
 */
function sliceCandidates(
  ours: ClusterResources,
  inputs: SliceInputs,
  lastGood: LastGood<Resource[]>,
  problems: Problem[],
): SliceCandidate[] {
  const candidates = new Map<string, SliceCandidate>();
  const foreign = foreignNetworks(inputs, ours);
  // A provider may lease a WAN an address inside a slice. That must not stop the slice on the other WANs, so WANs'
  // networks are no conflict for a subnet that has run or is confirmed here.
  const conflictingNetworks = (name: string, subnet: Prefix | undefined, hasRun: boolean = false): LocalNetwork[] =>
    hasRun || (subnet && isConfirmedLocally(name, subnet, ours, inputs))
      ? foreign.filter(({ isWan }) => !isWan)
      : foreign;
  const addUnshaped = (name: string, subject: Subject, subnet: Prefix, config?: Resource): unknown =>
    candidates.set(name, {
      name,
      subject,
      subnet,
      profile: config && readProfile(config).value,
      qos: unshaped,
      runs: !whySubnetRefused(subnet, conflictingNetworks(name, subnet)),
    });

  for (const { resource, slice, subnet } of ours.configs) {
    if (candidates.has(slice)) {
      problems.push(
        problemAt("resource-duplicate", resource.origin, [], `slice ${slice} is already configured. Remove one.`),
      );
      continue;
    }
    const current = { value: [resource], problems: [] };
    const { value, problems: found } = lastGood.read(resource.key, current, ([version = resource]) => {
      const name = summarizeConfig(version).slice;
      // A subnet that holds none of the gateways is refused only after an edit, when there is a last good version to
      // use.
      const isEdit =
        version === resource &&
        !isDeepStrictEqual((lastGood.previous.get(resource.key)?.[0] ?? resource).body, resource.body);
      const gateways = isEdit ? ours.gateways : [];
      const [previous] = lastGood.previous.get(resource.key) ?? [];
      const hasRun = previous !== undefined && summarizeConfig(previous).subnet === summarizeConfig(version).subnet;
      const outcome = checkSliceConfig(
        version,
        conflictingNetworks(name, summarizeConfig(version).subnet, hasRun),
        gateways.filter((gateway) => gateway.slice === name).map(requiredRangesOf),
      );
      return { ...outcome, value: outcome.value && { ...outcome.value, name } };
    });
    problems.push(...found);
    if (value) candidates.set(value.name, { ...value, subject: resource.origin, runs: true });
    else if (slice && subnet) addUnshaped(slice, resource.origin, subnet, resource);
  }

  for (const { slice, localSubnet, cluster = "CLUSTER" } of [...ours.previousGateways, ...ours.gateways]) {
    if (candidates.has(slice) || !objectName.safeParse(slice).success || !localSubnet) continue;
    const subnet = guessedSubnet(localSubnet);
    const subject = { object: `Slice/${slice}` };
    const message = `Slice ${slice} has no valid WorkerSliceConfig ${slice}-${cluster}, so it is unshaped and its subnet is taken to be ${subnet}. Add one.`;
    const refused = whySubnetRefused(subnet, conflictingNetworks(slice, subnet));
    problems.push(problem("slice-config-missing", subject, message));
    if (refused) problems.push(problem("subnet-refused", subject, refused));
    addUnshaped(slice, subject, subnet);
  }

  return [...candidates.values()].sort((one, other) => (one.name < other.name ? -1 : 1));
}

/** Returns the private subnets of all slices, including guessed ones for gateways whose slice is not known. */
function summariesOf(
  candidates: readonly SliceCandidate[],
  slices: readonly Slice[],
  ours: ClusterResources,
): SliceSummary[] {
  const known = candidates.map(({ name, subnet }) => {
    const remembered = slices.find((slice) => slice.name === name)?.localSubnet;
    return { slice: name, subnet, parts: [...partsOf(name, subnet, ours), ...(remembered ? [remembered] : [])] };
  });
  const withoutSlice = ours.gateways.flatMap(({ slice, localSubnet }) => {
    const isKnown = known.some((one) => one.slice === slice && one.parts.length > 0);
    return localSubnet && !isKnown ? { slice, subnet: guessedSubnet(localSubnet), parts: [localSubnet] } : [];
  });
  return [...known, ...withoutSlice].filter(({ subnet }) => isPrivate(subnet));
}

/**
 * Returns a slice's `closedRanges`: its subnet without this host's other networks, which the hub must not be able to
 * cut off. One exception: on a WAN's network, the peers' and this cluster's parts stay closed, apart from the WAN's own
 * address and its next hop.
 */
const closedRangesOf = incremental(
  (
    { name, subnet, runs }: Pick<SliceCandidate, "name" | "subnet" | "runs">,
    localSubnet: Prefix | undefined,
    others: readonly LocalNetwork[],
    ours: Pick<ClusterResources, "gateways" | "previousGateways">,
    wanAddresses: readonly Address[],
  ): Prefix[] => {
    const peersIn = (gateways: GatewaySummary[]): Prefix[] =>
      gateways.flatMap(({ slice, remoteSubnet }) =>
        slice === name && remoteSubnet && contains(subnet, remoteSubnet) ? remoteSubnet : [],
      );
    // Close nothing for a refused slice that has never run. It may name the cluster's own range, of which we see only one
    // address.
    if (!runs && peersIn(ours.previousGateways).length === 0) return [];
    const prefixesOf = (networks: readonly LocalNetwork[]): Prefix[] => networks.map(({ prefix }) => prefix);
    const needed = [...prefixesOf(others.filter(({ isWan }) => !isWan)), ...wanAddresses.map((one) => prefixFrom(one))];
    const parts = [...peersIn([...ours.previousGateways, ...ours.gateways]), ...(localSubnet ? [localSubnet] : [])];
    return outermost([...without(subnet, prefixesOf(others)), ...parts.flatMap((part) => without(part, needed))]);
  },
  ({ name }) => name,
);

/** Completes each slice with its local subnet, its attachment and its closed ranges. Adds conflicts to `problems`. */
function attachSlices(
  candidates: SliceCandidate[],
  gateways: Gateway[],
  ours: ClusterResources,
  inputs: SliceInputs,
  problems: Problem[],
): Slice[] {
  const pairingsOf = (name: string): Pairing[] =>
    gateways.flatMap(({ slice, readiness }) =>
      slice === name && readiness.state === "ready" ? [readiness.pairing] : [],
    );
  const requests = candidates.map((candidate) => {
    const previous = previousAttachment(inputs, candidate.name);
    const named = [...localSubnets(ours.gateways, candidate.name), ...(previous ? [previous.localSubnet] : [])];
    const localSubnet =
      pairingsOf(candidate.name)[0]?.local.subnet ??
      candidate.localSubnet ??
      named.find((subnet) => contains(candidate.subnet, subnet));
    return {
      ...candidate,
      chosen: inputs.options.get(candidate.name)?.interface,
      previous: previous?.device,
      localSubnet: candidate.runs ? localSubnet : undefined,
    };
  });
  const found = requests.map((request) => ({
    request,
    ...(request.runs && request.localSubnet ? findAttachment(request, requests, inputs.insideDevices) : {}),
  }));
  const attached = new Set(found.map(({ device }) => device));
  const unattached = inputs.networks.filter(({ device }) => !device || !attached.has(device));
  const summaries = { gateways: ours.gateways, previousGateways: ours.previousGateways };

  return found.map(({ request, device, conflict }) => {
    const { name, subject, subnet, localSubnet, qos, runs } = request;
    if (conflict) problems.push(problem("attachment-conflict", subject, conflict));
    // A closed device inside this slice's local subnet has its own routing table, so its network need not be left open.
    const others = unattached.filter(
      ({ prefix, isWan }) => isWan === true || !(device && localSubnet && contains(localSubnet, prefix)),
    );
    return {
      name,
      subject,
      subnet,
      localSubnet,
      qos,
      attachment: device,
      via: inputs.options.get(name)?.via,
      mtu: inputs.options.get(name)?.mtu,
      shortKeepalive: inputs.options.get(name)?.shortKeepalive,
      allowSpeedtest: inputs.options.get(name)?.allowSpeedtest,
      closedRanges: closedRangesOf({ name, subnet, runs }, localSubnet, others, summaries, inputs.wanAddresses),
      ...noClasses,
    };
  });
}

/**
 * Turns this cluster's resources into slices and gateways that are safe to run. A refused resource gives a problem, and
 * falls back to its version in `lastGood`, which also records the versions to keep.
 */
export function resolveSlices(inputs: SliceInputs, lastGood: LastGood<Resource[]>): ResolvedSlices {
  const ours = selectClusterResources(inputs, lastGood);
  const withoutNetwork = ours.withoutNetwork.map(({ slice, resource }) => ({
    name: slice,
    subject: resource.origin,
    ...readProfile(resource),
  }));
  const problems = withoutNetwork.flatMap((config) => config.problems);
  const all = sliceCandidates(ours, inputs, lastGood, problems);
  const message = `One daemon runs at most ${limits.slices} slices. Share them among several.`;
  problems.push(...all.slice(limits.slices).map(({ subject }) => problem("limit-exceeded", subject, message)));
  const candidates = all.slice(0, limits.slices);
  const sliceSubnets = new Map(candidates.filter(({ runs }) => runs).map(({ name, subnet }) => [name, subnet]));
  const { gateways, problems: refused } = resolveGateways(
    { ...inputs, summaries: ours.gateways, sliceSubnets },
    lastGood,
  );
  problems.push(...refused);
  const slices = attachSlices(candidates, gateways, ours, inputs, problems);
  const summaries = summariesOf(all, slices, ours);
  const isPartial = [...ours.configs, ...gateways].some(
    ({ slice }) => ![...all.map(({ name }) => name), ...summaries.map((summary) => summary.slice)].includes(slice),
  );
  const profiles = distinct(
    [...candidates, ...withoutNetwork.map(({ name, subject, value }) => ({ name, subject, profile: value }))],
    ({ name }) => name,
  );
  return { slices, gateways, summaries, profiles, isPartial, problems };
}
