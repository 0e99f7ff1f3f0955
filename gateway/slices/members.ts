// The devices that are, were or are about to be in a slice. They are remembered, so that removing an input opens none.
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
  /** Otherwise it only looked as if it would be. */
  wasAttached: boolean;
}

export function ipv4Of(prefixes: readonly Prefix[]): Prefix[] {
  return prefixes.filter((prefix) => familyOf(prefix) === 4);
}

/**
 * Whether the device now has IPv4 addresses, and none in the slice or beside its router. A device with no address, or
 * only a link-local one, has not left: the addresses may be late.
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

/** What the inputs say of a slice, however invalid it is. */
export interface SliceSummary {
  slice?: string;
  subnet: Prefix;
  /** This cluster's parts of the subnet. While none is known, any part may be. */
  parts: Prefix[];
}

/**
 * The devices that have a network inside a slice's subnet, and an address in this cluster's part of it. While that part
 * is not known, a subnet that is too wide or holds several devices is likelier a slip, and takes none of `knownLans`.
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
  /** The last plan's, but for those that have left. */
  former: readonly Member[];
  slices: readonly Slice[];
  summaries: readonly SliceSummary[];
  /** As `likelyMembers` finds them. */
  likely: readonly Member[];
  devices: readonly InsideDevice[];
  isPresent: (device: DeviceName) => boolean;
  prefixesOf: (device: DeviceName) => Prefix[];
}

/**
 * Each device's member: by the slice that it is attached to, else by the one that it was, else by its address. After it
 * come those of other subnets that the device was attached to and has not left.
 */
export function resolveMembers(inputs: MemberInputs): Member[] {
  const { former, slices, summaries, likely, devices, isPresent, prefixesOf } = inputs;
  // If `via` is removed, the hosts are still behind that router.
  const attached = attachedMembers(slices).map((member) =>
    hasLeft(member, prefixesOf(member.device))
      ? { ...member, via: former.find((one) => isSameMember(one, member))?.via ?? member.via }
      : member,
  );
  // A guess holds only until its slice's own resources say more.
  const kept = former.filter(({ wasAttached, slice }) => wasAttached || !summaries.some((one) => one.slice === slice));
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
