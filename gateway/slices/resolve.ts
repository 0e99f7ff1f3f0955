import { isDeepStrictEqual } from "node:util";
import {
  contains,
  hostOf,
  isPrivate,
  lengthOf,
  networkOf,
  overlaps,
  prefixFrom,
  type Address,
  type Prefix,
} from "../../native/values/address.ts";
import type { DeviceName } from "../../native/values/device-name.ts";
import { distinct } from "../../native/values/diff.ts";
import { objectName } from "../../native/values/fields.ts";
import { limits } from "../../native/values/limits.ts";
import { problemAt } from "../../native/values/origin.ts";
import { problem, type Problem, type Subject } from "../../native/values/problem.ts";
import { resourceKey, type Resource } from "../../native/values/resource.ts";
import { unshaped } from "../../tc/profile.ts";
import type { SliceOptions } from "../settings/slices.ts";
import type { LastGood } from "../../native/values/last-good.ts";
import { findAttachment, keptAttachment, liesWithin, type InsideDevice } from "./attachments.ts";
import { resolveGateways } from "./gateways.ts";
import type { Gateway, Pairing, Slice } from "./model.ts";
import type { CertificateDates } from "./pairing.ts";
import { ofKind, outlineConfig, outlineGateway, type ConfigOutline, type GatewayOutline } from "./outline.ts";
import {
  checkSliceConfig,
  readSliceConfig,
  whySubnetRefused,
  type LocalNetwork,
  type SliceConfig,
} from "./slice-config.ts";

export interface SliceInputs {
  cluster: string | undefined;
  onlySlices?: readonly string[];
  peers?: readonly string[];
  dialOnly: boolean;
  names: ReadonlyMap<string, Address[]>;
  resources: readonly Resource[];
  options: ReadonlyMap<string, SliceOptions>;
  /** By slice. */
  formerAttachments: ReadonlyMap<string, DeviceName>;
  insideDevices: readonly InsideDevice[];
  /** Of every device but our own tunnels. */
  networks: readonly LocalNetwork[];
  ownPorts: readonly number[];
  dates: CertificateDates;
}

export interface ResolvedSlices {
  slices: Slice[];
  gateways: Gateway[];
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
  configs: ConfigOutline[];
  gateways: GatewayOutline[];
  formerGateways: GatewayOutline[];
}

function selectOwn({ cluster, onlySlices, resources }: SliceInputs, lastGood: LastGood<Resource[]>): Own {
  // One that does not say whose it is gets checked, so that its fault is reported.
  const isOurs = (outline: { cluster?: string; labelledCluster?: string; slice: string }): boolean =>
    cluster !== undefined &&
    (onlySlices?.includes(outline.slice) ?? true) &&
    [outline.cluster ?? cluster, outline.labelledCluster].includes(cluster);
  const gateways = ofKind(resources, "WorkerSliceGateway").map(outlineGateway).filter(isOurs);
  return {
    gateways,
    configs: ofKind(resources, "WorkerSliceConfig").map(outlineConfig).filter(isOurs),
    formerGateways: gateways.flatMap(({ key }) => lastGood.former.get(key)?.slice(0, 1) ?? []).map(outlineGateway),
  };
}

function localSubnets(gateways: readonly GatewayOutline[], name: string): Prefix[] {
  return gateways.flatMap(({ slice, localSubnet }) => (slice === name && localSubnet ? [localSubnet] : []));
}

function needsOf({ localSubnet, remoteSubnet, vpnIp }: GatewayOutline): (Prefix | Address)[] {
  return [localSubnet, remoteSubnet, vpnIp].filter((need) => need !== undefined);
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
    ...[...inputs.formerAttachments].flatMap(([name, former]) =>
      claimed.map((localSubnet) => keptAttachment({ name, former, localSubnet }, inputs.insideDevices)),
    ),
  ]);
  return inputs.networks.filter(({ device }) => !device || !attachable.has(device));
}

function draftSlices(own: Own, networks: LocalNetwork[], lastGood: LastGood<Resource[]>, problems: Problem[]): Draft[] {
  const drafts = new Map<string, Draft>();
  const addUnshaped = (name: string, subject: Subject, subnet: Prefix): unknown =>
    drafts.set(name, { name, subject, subnet, qos: unshaped, runs: !whySubnetRefused(subnet, networks) });

  for (const { resource, slice, subnet } of own.configs) {
    if (drafts.has(slice)) {
      problems.push(
        problemAt("resource-duplicate", resource.origin, [], `slice ${slice} is already configured. Remove one.`),
      );
      continue;
    }
    const current = { value: [resource], problems: [] };
    const { value, problems: found } = lastGood.read(resourceKey(resource), current, ([version = resource]) => {
      const name = outlineConfig(version).slice;
      // A subnet that holds none of the gateways is refused only if that lets a last good version take its place.
      const isEdit =
        version === resource &&
        !isDeepStrictEqual((lastGood.former.get(resourceKey(resource))?.[0] ?? resource).body, resource.body);
      const gateways = isEdit ? own.gateways : [];
      // A carrier may lease an address inside a slice that runs. That must not stop it on the other WANs too.
      const [former] = lastGood.former.get(resourceKey(resource)) ?? [];
      const hasRun = former !== undefined && outlineConfig(former).subnet === outlineConfig(version).subnet;
      const outcome = checkSliceConfig(
        version,
        networks.filter(({ isWan }) => !(hasRun && isWan)),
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
    // KubeSlice admits no subnet but a /16.
    const subnet = networkOf(prefixFrom(hostOf(localSubnet), Math.min(16, lengthOf(localSubnet))));
    const subject = { object: `Slice/${slice}` };
    const message = `Slice ${slice} has no valid WorkerSliceConfig ${slice}-${cluster}, so it is unshaped and its subnet is taken to be ${subnet}.`;
    const refused = whySubnetRefused(subnet, networks);
    problems.push(problem("slice-config-missing", subject, message));
    if (refused) problems.push(problem("subnet-refused", subject, refused));
    addUnshaped(slice, subject, subnet);
  }

  const all = [...drafts.values()].sort((one, other) => (one.name < other.name ? -1 : 1));
  const message = `One daemon runs at most ${limits.slices} slices. Share them among several.`;
  problems.push(...all.slice(limits.slices).map(({ subject }) => problem("limit-exceeded", subject, message)));
  return all.slice(0, limits.slices);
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
  const claims = drafts.map((draft) => ({
    ...draft,
    chosen: inputs.options.get(draft.name)?.interface,
    former: inputs.formerAttachments.get(draft.name),
    localSubnet: draft.runs
      ? (pairingsOf(draft.name)[0]?.local.subnet ??
        draft.localSubnet ??
        localSubnets(own.gateways, draft.name).find((subnet) => contains(draft.subnet, subnet)))
      : undefined,
  }));
  const found = claims.map((claim) => ({
    claim,
    ...(claim.runs ? findAttachment(claim, claims, inputs.insideDevices) : {}),
  }));
  const attached = new Set(found.map(({ device }) => device));
  const unattached = inputs.networks.filter(({ device }) => !device || !attached.has(device));

  return found.map(({ claim: { name, subject, subnet, localSubnet, qos, runs }, device, conflict }) => {
    if (conflict) problems.push(problem("attachment-conflict", subject, conflict));
    // Closing a range that holds another network of this host would cut that network off.
    const isFree = (range: Prefix): boolean => !unattached.some(({ prefix }) => overlaps(prefix, range));
    const peers = [...own.formerGateways, ...own.gateways].flatMap(({ slice, remoteSubnet }) =>
      slice === name && remoteSubnet && contains(subnet, remoteSubnet) ? remoteSubnet : [],
    );
    // A slice that has never run may have been pointed at the cluster's own range, which only shows as one address here.
    const hasRun =
      runs ||
      own.formerGateways.some(
        ({ slice, remoteSubnet }) => slice === name && remoteSubnet && contains(subnet, remoteSubnet),
      );
    const ranges = hasRun ? (isFree(subnet) ? [subnet] : peers) : [];
    // Only a device in this cluster's own part: the hub must not be able to close any LAN by naming a wider subnet.
    const parts = localSubnets([...own.formerGateways, ...own.gateways], name).filter((part) => contains(subnet, part));
    const bystanders = inputs.insideDevices.filter(
      (inside) => !attached.has(inside.name) && parts.some((part) => liesWithin(part, inside)),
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
      bystanders: isPrivate(subnet) ? bystanders.map((inside) => inside.name) : [],
      closedRanges: distinct(ranges.filter(isFree)),
    };
  });
}

/** Turns this cluster's resources into slices and gateways that are safe to run. */
export function resolveSlices(inputs: SliceInputs, lastGood: LastGood<Resource[]>): ResolvedSlices {
  const problems: Problem[] = [];
  const own = selectOwn(inputs, lastGood);
  const drafts = draftSlices(own, foreignNetworks(inputs, own), lastGood, problems);
  const sliceSubnets = new Map(drafts.filter(({ runs }) => runs).map(({ name, subnet }) => [name, subnet]));
  const { gateways, problems: refused } = resolveGateways(
    { ...inputs, outlines: own.gateways, sliceSubnets },
    lastGood,
  );
  problems.push(...refused);
  return { slices: attachSlices(drafts, gateways, own, inputs, problems), gateways, problems };
}
