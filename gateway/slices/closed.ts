// Keeps devices and subnets closed when no slice runs on them. Each is planned as a placeholder slice with no gateway,
// so it has both guards against clear text and can still reach the WANs.
import { distinct } from "../../native/collections/diff.ts";
import { interfaceSubject } from "../../native/errors/problem.ts";
import { contains, networkOf, overlaps, privateRanges, without, type Prefix } from "../../native/net/address.ts";
import type { DeviceName } from "../../native/net/device-name.ts";
import { unshaped } from "../../tc/profile.ts";
import type { SliceOptions } from "../settings/slices.ts";
import { noClasses } from "./classes.ts";
import type { Member } from "./members.ts";
import type { Slice } from "./model.ts";
import type { LocalNetwork } from "./slice-config.ts";

export interface ClosedInputs {
  /** The members that are not attached to any slice now. */
  members: readonly Member[];
  /** The members whose device is in another slice now. Only their subnets are closed. */
  earlier: readonly Member[];
  /** By slice name, the subnets of absent slices that still have `expose` or `reach` entries. */
  translated: ReadonlyMap<string, Prefix>;
  options: ReadonlyMap<string, SliceOptions>;
  slices: readonly Slice[];
  networks: readonly LocalNetwork[];
}

/**
 * Returns members for the devices that the settings give to a slice whose subnet is not known. The subnet must be in
 * the same private range as the device's address, so that whole range stands for it.
 */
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

/**
 * Returns the subnet without the ranges that other slices close, and without this host's other networks, which must not
 * be cut off.
 */
function freePartOf(subnet: Prefix, device: DeviceName | undefined, { slices, networks }: ClosedInputs): Prefix[] {
  const others = networks.filter((network) => !device || network.device !== device).map(({ prefix }) => prefix);
  return without(subnet, [...others, ...slices.flatMap(({ closedRanges }) => closedRanges)]);
}

/** Returns a placeholder slice for each device or subnet that must stay closed. */
export function closedSlices(inputs: ClosedInputs): Slice[] {
  const { members, earlier, translated, slices, networks } = inputs;
  const inside = [...members.map(({ device }) => device), ...slices.flatMap(({ attachment }) => attachment ?? [])];
  // A slice that never ran may have named the cluster's own range by mistake. We see only one address of that range, so
  // any overlap puts the whole subnet in doubt.
  const isDisputed = (subnet: Prefix): boolean =>
    networks.some(({ device, prefix }) => !(device && inside.includes(device)) && overlaps(prefix, subnet));
  const withDevices = [...members, ...reservedDevices(inputs)].map((member): Slice => {
    const { device, slice, subnet, localSubnet, via, wasAttached } = member;
    const isWhole = wasAttached || (members.includes(member) && !isDisputed(subnet));
    const rest = isWhole ? freePartOf(subnet, device, inputs).filter((range) => !contains(localSubnet, range)) : [];
    // The placeholder takes its slice's name, and so keeps the number and the conntrack zone of its connections to the
    // WANs.
    const keepsSliceName =
      wasAttached &&
      !slices.some(({ name }) => name === slice) &&
      members.find((other) => other.wasAttached && other.slice === slice) === member;
    return {
      name: keepsSliceName && slice !== undefined ? slice : `/${device}`,
      subject: interfaceSubject(device),
      subnet,
      localSubnet,
      qos: unshaped,
      attachment: device,
      via,
      closedRanges: distinct([localSubnet, ...rest]),
      ...noClasses,
    };
  });
  const subnetOnly = (name: string, subject: Slice["subject"], subnet: Prefix): Slice => ({
    name,
    subject,
    subnet,
    qos: unshaped,
    closedRanges: freePartOf(subnet, undefined, inputs),
    ...noClasses,
  });
  return [
    ...withDevices,
    ...earlier.map(({ device, subnet }) => subnetOnly(`/${device}/${subnet}`, interfaceSubject(device), subnet)),
    ...[...translated].map(([name, subnet]) => subnetOnly(`${name}/`, { object: `Slice/${name}` }, subnet)),
  ];
}
