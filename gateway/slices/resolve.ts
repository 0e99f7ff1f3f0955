import { isDeepStrictEqual } from "node:util";
import { distinct } from "../../native/collections/diff.ts";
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
import { resourceKey, type Resource } from "../../native/parsing/resource.ts";
import { unshaped } from "../../tc/profile.ts";
import type { SliceOptions } from "../settings/slices.ts";
import { findAttachment, liesWithin, type InsideDevice } from "./attachments.ts";
import { resolveGateways } from "./gateways.ts";
import type { Member, SliceSummary } from "./members.ts";
import type { Gateway, Pairing, Slice } from "./model.ts";
import type { CertificateDates } from "./pairing.ts";
import {
  checkNoNetwork,
  checkSliceConfig,
  guessedSubnet,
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
  formerMembers: readonly Member[];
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
  /** Of every slice whose subnet can be told, also if it is refused. */
  summaries: SliceSummary[];
  /** A resource of this cluster is too broken to tell its slice's subnet. */
  isPartial: boolean;
  problems: Problem[];
}

/** A slice before its gateways and its device are known. */
interface Draft extends SliceConfig {
  name: string;
  subject: Subject;
  runs: boolean;
}

/** This cluster's resources, and the last good versions that may stand in for them. */
interface Own {
  configs: ConfigSummary[];
  withoutNetwork: ConfigSummary[];
  gateways: GatewaySummary[];
  formerGateways: GatewaySummary[];
}

function selectOwn({ cluster, onlySlices, resources }: SliceInputs, lastGood: LastGood<Resource[]>): Own {
  // One that does not say whose it is gets checked, so that its fault is reported.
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
    formerGateways: gateways.flatMap(({ key }) => lastGood.former.get(key)?.slice(0, 1) ?? []).map(summarizeGateway),
  };
}

function localSubnets(gateways: readonly GatewaySummary[], name: string): Prefix[] {
  return gateways.flatMap(({ slice, localSubnet }) => (slice === name && localSubnet ? [localSubnet] : []));
}

/** This cluster's parts of a subnet, as any of the slice's resources has them. */
function partsOf(name: string, subnet: Prefix, own: Own): Prefix[] {
  const configured = own.configs.flatMap(({ slice, resource }) =>
    slice === name ? (readSliceConfig(resource).value?.localSubnet ?? []) : [],
  );
  const all = [...localSubnets([...own.formerGateways, ...own.gateways], name), ...configured];
  return distinct(all).filter((part) => contains(subnet, part));
}

function needsOf({ localSubnet, remoteSubnet, vpnIp }: GatewaySummary): (Prefix | Address)[] {
  return [localSubnet, remoteSubnet, vpnIp].filter((need) => need !== undefined);
}

function formerAttachment({ formerMembers }: SliceInputs, name: string): Member | undefined {
  return formerMembers.find(({ slice, wasAttached }) => wasAttached && slice === name);
}

/** The networks that no slice may overlap: all but those of devices that some slice could be attached to. */
function foreignNetworks(inputs: SliceInputs, own: Own): LocalNetwork[] {
  const claimed = [
    ...[...own.gateways, ...own.formerGateways].map(({ localSubnet }) => localSubnet),
    ...own.configs.map(({ resource }) => readSliceConfig(resource).value?.localSubnet),
  ].filter((subnet) => subnet !== undefined);
  const attachable = new Set([
    ...[...inputs.options.values()].map((options) => options.interface),
    ...inputs.insideDevices
      .filter((device) => claimed.some((subnet) => liesWithin(subnet, device)))
      .map(({ name }) => name),
    ...inputs.formerMembers.flatMap(({ device, wasAttached }) => (wasAttached ? device : [])),
  ]);
  return inputs.networks.filter(({ device }) => !device || !attachable.has(device));
}

/** Whether this site itself shows that the subnet is the slice's: by a device, by the settings, or by having run it. */
function isWantedHere(name: string, subnet: Prefix, own: Own, inputs: SliceInputs): boolean {
  const { interface: chosen, expose = [], reach = [] } = inputs.options.get(name) ?? {};
  const addresses = [...expose.map(({ address }) => address), ...reach.map(({ to }) => to.host)];
  const parts = partsOf(name, subnet, own);
  return (
    addresses.some((address) => contains(subnet, address)) ||
    formerAttachment(inputs, name)?.subnet === subnet ||
    inputs.networks.some(({ device, prefix }) => device && device === chosen && contains(subnet, prefix)) ||
    inputs.insideDevices.some((device) => parts.some((part) => liesWithin(part, device)))
  );
}

function draftSlices(own: Own, inputs: SliceInputs, lastGood: LastGood<Resource[]>, problems: Problem[]): Draft[] {
  const drafts = new Map<string, Draft>();
  const foreign = foreignNetworks(inputs, own);
  // A provider may lease an address inside a slice. That must not stop the slice on the other WANs too.
  const rivalsOf = (name: string, subnet: Prefix | undefined, hasRun: boolean = false): LocalNetwork[] =>
    hasRun || (subnet && isWantedHere(name, subnet, own, inputs)) ? foreign.filter(({ isWan }) => !isWan) : foreign;
  const addUnshaped = (name: string, subject: Subject, subnet: Prefix): unknown =>
    drafts.set(name, { name, subject, subnet, qos: unshaped, runs: !whySubnetRefused(subnet, rivalsOf(name, subnet)) });

  for (const { resource, slice, subnet } of own.configs) {
    if (drafts.has(slice)) {
      problems.push(
        problemAt("resource-duplicate", resource.origin, [], `slice ${slice} is already configured. Remove one.`),
      );
      continue;
    }
    const current = { value: [resource], problems: [] };
    const { value, problems: found } = lastGood.read(resourceKey(resource), current, ([version = resource]) => {
      const name = summarizeConfig(version).slice;
      // A subnet that holds none of the gateways is refused only if that lets a last good version take its place.
      const isEdit =
        version === resource &&
        !isDeepStrictEqual((lastGood.former.get(resourceKey(resource))?.[0] ?? resource).body, resource.body);
      const gateways = isEdit ? own.gateways : [];
      const [former] = lastGood.former.get(resourceKey(resource)) ?? [];
      const hasRun = former !== undefined && summarizeConfig(former).subnet === summarizeConfig(version).subnet;
      const outcome = checkSliceConfig(
        version,
        rivalsOf(name, summarizeConfig(version).subnet, hasRun),
        gateways.filter((gateway) => gateway.slice === name).map(needsOf),
      );
      return { ...outcome, value: outcome.value && { ...outcome.value, name } };
    });
    problems.push(...found);
    if (value) drafts.set(value.name, { ...value, subject: resource.origin, runs: true });
    else if (slice && subnet) addUnshaped(slice, resource.origin, subnet);
  }

  for (const { slice, localSubnet, cluster = "CLUSTER" } of [...own.formerGateways, ...own.gateways]) {
    if (drafts.has(slice) || !objectName.safeParse(slice).success || !localSubnet) continue;
    const subnet = guessedSubnet(localSubnet);
    const subject = { object: `Slice/${slice}` };
    const message = `Slice ${slice} has no valid WorkerSliceConfig ${slice}-${cluster}, so it is unshaped and its subnet is taken to be ${subnet}. Add one.`;
    const refused = whySubnetRefused(subnet, rivalsOf(slice, subnet));
    problems.push(problem("slice-config-missing", subject, message));
    if (refused) problems.push(problem("subnet-refused", subject, refused));
    addUnshaped(slice, subject, subnet);
  }

  return [...drafts.values()].sort((one, other) => (one.name < other.name ? -1 : 1));
}

/** Also of gateways that belong to no slice that could be made out. */
function summariesOf(drafts: readonly Draft[], slices: readonly Slice[], own: Own): SliceSummary[] {
  const drafted = drafts.map(({ name, subnet }) => {
    const remembered = slices.find((slice) => slice.name === name)?.localSubnet;
    return { slice: name, subnet, parts: [...partsOf(name, subnet, own), ...(remembered ? [remembered] : [])] };
  });
  const strays = own.gateways.flatMap(({ slice, localSubnet }) => {
    const isKnown = drafted.some((one) => one.slice === slice && one.parts.length > 0);
    return localSubnet && !isKnown ? { slice, subnet: guessedSubnet(localSubnet), parts: [localSubnet] } : [];
  });
  return [...drafted, ...strays].filter(({ subnet }) => isPrivate(subnet));
}

/**
 * The subnet, but for the other networks of this host, which the hub must not be able to cut off. On a WAN's network
 * the peers' parts are closed all the same, but for the two addresses that the WAN needs.
 */
function closedRangesOf(
  { name, subnet, runs }: Draft,
  localSubnet: Prefix | undefined,
  others: readonly LocalNetwork[],
  own: Own,
  { wanAddresses }: SliceInputs,
): Prefix[] {
  const peersIn = (gateways: GatewaySummary[]): Prefix[] =>
    gateways.flatMap(({ slice, remoteSubnet }) =>
      slice === name && remoteSubnet && contains(subnet, remoteSubnet) ? remoteSubnet : [],
    );
  // A slice that has never run may have been pointed at the cluster's own range, which only shows as one address here.
  if (!runs && peersIn(own.formerGateways).length === 0) return [];
  const prefixesOf = (networks: readonly LocalNetwork[]): Prefix[] => networks.map(({ prefix }) => prefix);
  const needed = [...prefixesOf(others.filter(({ isWan }) => !isWan)), ...wanAddresses.map((one) => prefixFrom(one))];
  const parts = [...peersIn([...own.formerGateways, ...own.gateways]), ...(localSubnet ? [localSubnet] : [])];
  return outermost([...without(subnet, prefixesOf(others)), ...parts.flatMap((part) => without(part, needed))]);
}

function attachSlices(
  drafts: Draft[],
  gateways: Gateway[],
  own: Own,
  inputs: SliceInputs,
  problems: Problem[],
): Slice[] {
  const pairingsOf = (name: string): Pairing[] =>
    gateways.flatMap(({ slice, readiness }) =>
      slice === name && readiness.state === "ready" ? [readiness.pairing] : [],
    );
  const claims = drafts.map((draft) => {
    const former = formerAttachment(inputs, draft.name);
    const named = [...localSubnets(own.gateways, draft.name), ...(former ? [former.localSubnet] : [])];
    return {
      ...draft,
      chosen: inputs.options.get(draft.name)?.interface,
      former: former?.device,
      localSubnet: draft.runs
        ? (pairingsOf(draft.name)[0]?.local.subnet ??
          draft.localSubnet ??
          named.find((subnet) => contains(draft.subnet, subnet)))
        : undefined,
    };
  });
  const found = claims.map((claim) => ({
    claim,
    ...(claim.runs && claim.localSubnet ? findAttachment(claim, claims, inputs.insideDevices) : {}),
  }));
  const attached = new Set(found.map(({ device }) => device));
  const unattached = inputs.networks.filter(({ device }) => !device || !attached.has(device));

  return found.map(({ claim, device, conflict }) => {
    const { name, subject, subnet, localSubnet, qos } = claim;
    if (conflict) problems.push(problem("attachment-conflict", subject, conflict));
    // A closed device in the attachment's own part has a table of its own, and takes nothing from this slice.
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
      closedRanges: closedRangesOf(claim, localSubnet, others, own, inputs),
    };
  });
}

/** Semaphore this cluster's resources into slices and gateways that are safe to run. */
export function resolveSlices(inputs: SliceInputs, lastGood: LastGood<Resource[]>): ResolvedSlices {
  const own = selectOwn(inputs, lastGood);
  const problems = own.withoutNetwork.flatMap(({ resource }) => checkNoNetwork(resource));
  const all = draftSlices(own, inputs, lastGood, problems);
  const message = `One daemon runs at most ${limits.slices} slices. Share them among several.`;
  problems.push(...all.slice(limits.slices).map(({ subject }) => problem("limit-exceeded", subject, message)));
  const drafts = all.slice(0, limits.slices);
  const sliceSubnets = new Map(drafts.filter(({ runs }) => runs).map(({ name, subnet }) => [name, subnet]));
  const { gateways, problems: refused } = resolveGateways(
    { ...inputs, summaries: own.gateways, sliceSubnets },
    lastGood,
  );
  problems.push(...refused);
  const slices = attachSlices(drafts, gateways, own, inputs, problems);
  const summaries = summariesOf(all, slices, own);
  const isPartial = [...own.configs, ...gateways].some(
    ({ slice }) => ![...all.map(({ name }) => name), ...summaries.map((summary) => summary.slice)].includes(slice),
  );
  return { slices, gateways, summaries, isPartial, problems };
}
