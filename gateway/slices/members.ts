// Members are the devices that are, were or are about to be in a slice. They are stored, so that removing an input
// never opens one.
import { distinct } from "../../native/collections/diff.ts";
import {
  contains,
  familyOf,
  hostOf,
  isLinkLocal,
  lengthOf,
  networkOf,
  type Address,
  type Prefix,
} from "../../native/net/address.ts";
import type { DeviceName } from "../../native/net/device-name.ts";
import type { InsideDevice } from "./attachments.ts";
import type { Slice } from "./model.ts";
import { sliceLength } from "./slice-config.ts";

export interface Member {
  device: DeviceName;
  /** Undefined if it was read back from the kernel, which knows no names. */
  slice?: string;
  subnet: Prefix;
  /** Where the hosts on or behind the device are. */
  localSubnet: Prefix;
  /** The router on the device that they lie behind, if any. */
  via?: Address;
  /** False if the device was never attached, and only its address suggests that it belongs to the slice. */
  wasAttached: boolean;
}

export function ipv4Of(prefixes: readonly Prefix[]): Prefix[] {
  return prefixes.filter((prefix) => familyOf(prefix) === 4);
}

/**
 * Whether the device has left its slice: it has IPv4 addresses, and none is in the slice's subnet or on its router's
 * network. A device with no address, or only a link-local one, has not left, because its addresses may come late.
 */
export function hasLeft({ subnet, via }: Member, prefixes: readonly Prefix[]): boolean {
  const stays = (prefix: Prefix): boolean => contains(subnet, hostOf(prefix)) || (!!via && contains(prefix, via));
  return ipv4Of(prefixes).some((prefix) => !isLinkLocal(prefix)) && !ipv4Of(prefixes).some(stays);
}

/** Whether both are the same device in the same subnet. */
export function isSameMember(one: Member, other: Member): boolean {
  return one.device === other.device && one.subnet === other.subnet;
}

export function attachedMembers(slices: readonly Slice[]): Member[] {
  return slices.flatMap(({ name, subnet, localSubnet, attachment, via }) =>
    attachment && localSubnet ? { device: attachment, slice: name, subnet, localSubnet, via, wasAttached: true } : [],
  );
}

/** What the inputs say of a slice's subnets, even if the slice is invalid. */
export interface SliceSummary {
  slice?: string;
  subnet: Prefix;
  /** This cluster's parts of the subnet. If none is known, any part may be this cluster's. */
  parts: Prefix[];
}

/**
 * Returns the devices whose addresses suggest that they belong to a slice: they have a network inside its subnet, and
 * an address in this cluster's part.
 *
 * While that part is not known, a subnet that is wider than /16 or holds several devices is probably a typo, and takes
 * none of `knownLans`.
 */
export function likelyMembers(
  summaries: readonly SliceSummary[],
  devices: readonly InsideDevice[],
  knownLans: readonly DeviceName[] = [],
): Member[] {
  const found = summaries.flatMap(({ slice, subnet, parts }) => {
    const inside = devices.flatMap(({ name, prefixes }): Member[] => {
      const own = prefixes.find(
        (prefix) =>
          contains(subnet, prefix) && (parts.length === 0 || parts.some((part) => contains(part, hostOf(prefix)))),
      );
      return own ? [{ device: name, slice, subnet, localSubnet: networkOf(own), wasAttached: false }] : [];
    });
    const isDoubtful = parts.length === 0 && (inside.length > 1 || lengthOf(subnet) < sliceLength);
    return inside.filter(({ device }) => !(isDoubtful && knownLans.includes(device)));
  });
  return distinct(found, ({ device }) => device);
}

export interface MemberInputs {
  /** The previous plan's members, without those that have left. */
  previous: readonly Member[];
  slices: readonly Slice[];
  summaries: readonly SliceSummary[];
  /** As `likelyMembers` finds them. */
  likely: readonly Member[];
  devices: readonly InsideDevice[];
  isPresent: (device: DeviceName) => boolean;
  prefixesOf: (device: DeviceName) => Prefix[];
}

/**
 * Returns one member for each device: from the slice that it is attached to, else from the slice that it was in, else
 * from its address. After those come the members for other subnets that a device was attached to and has not left.
 */
export function resolveMembers(inputs: MemberInputs): Member[] {
  const { previous, slices, summaries, likely, devices, isPresent, prefixesOf } = inputs;
  // If `via` is removed, the hosts are still behind that router.
  const attached = attachedMembers(slices).map((member) =>
    hasLeft(member, prefixesOf(member.device))
      ? { ...member, via: previous.find((one) => isSameMember(one, member))?.via ?? member.via }
      : member,
  );
  // A member that was only guessed from its address is dropped once its slice's own resources are there.
  const kept = previous.filter(
    ({ wasAttached, slice }) => wasAttached || !summaries.some((one) => one.slice === slice),
  );
  // A new pod may have the same network under another device name.
  const renamed = kept
    .filter(({ device }) => !isPresent(device))
    .flatMap((member) =>
      likelyMembers([{ ...member, parts: [member.localSubnet] }], devices).map(({ device }) => ({ ...member, device })),
    );
  const isReplaced = ({ device, subnet, localSubnet }: Member): boolean =>
    !isPresent(device) &&
    [...attached, ...renamed].some((other) => other.subnet === subnet && other.localSubnet === localSubnet);
  const all = [...attached, ...kept.filter((member) => !isReplaced(member)), ...renamed, ...likely];
  const firsts = distinct(all, ({ device }) => device);
  const earlier = all.filter(
    (member) =>
      member.wasAttached &&
      !firsts.some(({ device, subnet }) => device === member.device && contains(subnet, member.subnet)),
  );
  return [...firsts, ...distinct(earlier, ({ device, subnet }) => `${device} ${subnet}`)];
}
