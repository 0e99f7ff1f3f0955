// What stays closed though no slice runs on it. Each is planned as a slice that has no gateway, and so has both guards
// and keeps its way to the WANs.
import { distinct } from "../../native/collections/diff.ts";
import { interfaceSubject } from "../../native/errors/problem.ts";
import { contains, networkOf, overlaps, privateRanges, without, type Prefix } from "../../native/net/address.ts";
import type { DeviceName } from "../../native/net/device-name.ts";
import { unshaped } from "../../tc/profile.ts";
import type { SliceOptions } from "../settings/slices.ts";
import type { Member } from "./members.ts";
import type { Slice } from "./model.ts";
import type { LocalNetwork } from "./slice-config.ts";

export interface ClosedInputs {
  /** Those that are attached to no slice now. */
  members: readonly Member[];
  /** Those whose device is in another slice now. Only their subnets are closed. */
  earlier: readonly Member[];
  /** By name, the subnets of absent slices that `expose` or `reach` still speak of. */
  translated: ReadonlyMap<string, Prefix>;
  options: ReadonlyMap<string, SliceOptions>;
  slices: readonly Slice[];
  networks: readonly LocalNetwork[];
}

/** A device that the settings give to a slice whose subnet is not known. That can only be in the same private range. */
function reservedDevices({ members, options, slices, networks }: ClosedInputs): Member[] {
  const known = [...members.map(({ device }) => device), ...slices.map(({ attachment }) => attachment)];
  return [...options].flatMap(([slice, { interface: device, via }]) => {
    if (!device || via || known.includes(device)) return [];
    return networks
      .filter((network) => network.device === device)
      .flatMap(({ prefix }) =>
        privateRanges
          .filter((range) => contains(range, prefix))
          .map((subnet) => ({ device, slice, subnet, localSubnet: networkOf(prefix), wasAttached: false })),
      )
      .slice(0, 1);
  });
}

/** The subnet, but for what other slices close and for the other networks of this host, which must not be cut off. */
function freePartOf(subnet: Prefix, device: DeviceName | undefined, { slices, networks }: ClosedInputs): Prefix[] {
  const others = networks.filter((network) => !device || network.device !== device).map(({ prefix }) => prefix);
  return without(subnet, [...others, ...slices.flatMap(({ closedRanges }) => closedRanges)]);
}

export function closedSlices(inputs: ClosedInputs): Slice[] {
  const { members, earlier, translated, slices, networks } = inputs;
  const inside = [...members.map(({ device }) => device), ...slices.flatMap(({ attachment }) => attachment ?? [])];
  // A slice that never ran may have named the cluster's own range, of which only one address shows here.
  const isDisputed = (subnet: Prefix): boolean =>
    networks.some(({ device, prefix }) => !(device && inside.includes(device)) && overlaps(prefix, subnet));
  const withDevices = [...members, ...reservedDevices(inputs)].map((member): Slice => {
    const { device, slice, subnet, localSubnet, via, wasAttached } = member;
    const isWhole = wasAttached || (members.includes(member) && !isDisputed(subnet));
    const rest = isWhole ? freePartOf(subnet, device, inputs).filter((range) => !contains(localSubnet, range)) : [];
    // It keeps its slice's number, and so the conntrack zone of its connections to the WANs.
    const isHeir =
      wasAttached &&
      !slices.some(({ name }) => name === slice) &&
      members.find((other) => other.wasAttached && other.slice === slice) === member;
    return {
      name: isHeir && slice !== undefined ? slice : `/${device}`,
      subject: interfaceSubject(device),
      subnet,
      localSubnet,
      qos: unshaped,
      attachment: device,
      via,
      closedRanges: distinct([localSubnet, ...rest]),
    };
  });
  const subnetOnly = (name: string, subject: Slice["subject"], subnet: Prefix): Slice => ({
    name,
    subject,
    subnet,
    qos: unshaped,
    closedRanges: freePartOf(subnet, undefined, inputs),
  });
  return [
    ...withDevices,
    ...earlier.map(({ device, subnet }) => subnetOnly(`/${device}/${subnet}`, interfaceSubject(device), subnet)),
    ...[...translated].map(([name, subnet]) => subnetOnly(`${name}/`, { object: `Slice/${name}` }, subnet)),
  ];
}
