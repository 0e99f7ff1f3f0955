// Decides which devices and subnets stay closed because of an earlier role, and reports how to open them.
import type { Roles } from "../../cnf/roles.ts";
import { expectedPrefixes, hasOwnAddress, type DeviceInventory } from "../../cnf/routing/inventory.ts";
import { interfaceSubject, problem, type Problem } from "../../native/errors/problem.ts";
import type { Prefix } from "../../native/net/address.ts";
import type { DeviceName } from "../../native/net/device-name.ts";
import { limits } from "../../native/parsing/limits.ts";
import type { Settings } from "../settings/settings.ts";
import { closedSlices } from "../slices/closed.ts";
import { attachedMembers, isSameMember, likelyMembers, resolveMembers, type Member } from "../slices/members.ts";
import type { Slice } from "../slices/model.ts";
import type { ResolvedSlices, SliceInputs } from "../slices/resolve.ts";
import type { SiteMemory } from "../store/memory.ts";
import {
  activeReleases,
  chosenAttachments,
  devicesByPreviousRole,
  isSelected,
  rememberRoles,
  undecidedLans,
  devicesUnderWans,
  type RoleInputs,
} from "./roles.ts";

export interface ResolvedClosedDevices {
  /** Placeholders for the slices that are absent. */
  slices: Slice[];
  /** The members that are not attached to any slice now. */
  closed: Member[];
  /** The subnets that a device was attached to before its present one, and has not left. */
  earlier: Member[];
  /** The devices that the current resources would close, if they were not released. */
  claimed: DeviceName[];
  memory: Pick<SiteMemory, "members" | "translated">;
}

/** Whether the device exists, or an annotation or the settings say that it will. */
export function isPresent(device: DeviceName, { network, podDevices }: DeviceInventory, settings: Settings): boolean {
  return (
    network.devices.has(device) ||
    podDevices.some(({ name }) => name === device) ||
    [...settings.lans, ...chosenAttachments(settings)].includes(device)
  );
}

/**
 * Returns, by slice, the subnets that stay closed for as long as the settings have `expose`, `reach` or `namespaces` for
 * them. Such a slice may have no device whose membership could keep its subnet closed.
 */
function translatedSubnets(slices: readonly Slice[], { settings, memory }: RoleInputs): Map<string, Prefix> {
  const running = slices.flatMap(({ name, subnet, closedRanges }) =>
    closedRanges.length > 0 ? [[name, subnet] as const] : [],
  );
  const isUsed = (name: string): boolean => {
    const { expose = [], reach = [], namespaces = [] } = settings.slices.get(name) ?? {};
    return expose.length + reach.length + namespaces.length > 0;
  };
  return new Map([...memory.translated, ...running].filter(([name]) => isUsed(name)));
}

/**
 * Works out which devices and subnets belong to a slice that is not running on them, and returns the placeholder slices
 * that keep them closed. Devices under `release` are left out.
 */
export function resolveClosedDevices(
  inputs: RoleInputs,
  { previousMembers: previous, insideDevices: devices, networks }: SliceInputs,
  { slices, summaries }: ResolvedSlices,
): ResolvedClosedDevices {
  const { inventory, settings, memory, multiWan } = inputs;
  const knownLans = devicesByPreviousRole(memory, ({ role }) => role === "lan");
  const likely = likelyMembers(summaries, devices, knownLans);
  const all = resolveMembers({
    previous: previous.filter(({ slice, wasAttached }) => wasAttached || !slice || isSelected(slice, settings)),
    slices,
    summaries,
    likely,
    devices,
    isPresent: (device) => isPresent(device, inventory, settings),
    prefixesOf: (device) => expectedPrefixes(device, inventory),
  });
  const attached = attachedMembers(slices);
  const isAttached = (member: Member): boolean => attached.some((one) => isSameMember(one, member));
  const released = activeReleases(settings, memory);
  const members = all.filter((member) => isAttached(member) || !released.includes(member.device));
  const detached = members.filter(
    (member) =>
      !isAttached(member) &&
      isPresent(member.device, inventory, settings) &&
      !multiWan.wans.some(({ device }) => device === member.device),
  );
  const isFirst = (member: Member): boolean => members.find(({ device }) => device === member.device) === member;
  const closed = detached.filter(isFirst);
  const earlier = detached.filter((member) => !isFirst(member));
  const translated = translatedSubnets(slices, inputs);
  const isOpen = (name: string): boolean =>
    !slices.some((slice) => slice.name === name && slice.closedRanges.length > 0) &&
    !closed.some(({ slice }) => slice === name);
  const placeholders = closedSlices({
    members: closed,
    earlier,
    translated: new Map([...translated].filter(([name]) => isOpen(name))),
    options: new Map([...settings.slices].filter(([name]) => isSelected(name, settings))),
    slices,
    networks,
  });
  return {
    // A device over the limit gets no placeholder, so the filter drops all that is forwarded from it.
    slices: placeholders.slice(0, limits.slices - slices.length),
    closed,
    earlier,
    claimed: likely.map(({ device }) => device),
    memory: { members: members.slice(0, limits.devices), translated },
  };
}

/** Returns the end of a sentence that says how to release the device. */
export function howToRelease(device: DeviceName, { settings, memory }: RoleInputs): string {
  return settings.release.includes(device) && memory.spentReleases.includes(device)
    ? `take ${device} out of release in the settings, where it was before this, and then list it there again`
    : `list ${device} under release in the settings`;
}

function whyClosed({ device, slice, subnet, wasAttached }: Member, inputs: RoleInputs): Problem {
  const name = slice === undefined ? "a slice" : `slice ${slice}`;
  const [address = "its address"] = expectedPrefixes(device, inputs.inventory);
  const cause = wasAttached ? `${device} was attached to ${name}` : `${device} has ${address}, which lies in ${name}`;
  const message =
    `${cause}, and is attached to none now. It reaches the WANs, and neither ${subnet} nor a LAN. ` +
    `Restore the slice or, to make it a LAN, ${howToRelease(device, inputs)} or move all of its addresses out of ${subnet}. Either also opens ${subnet}, whose traffic then leaves by the WANs in clear text.`;
  return problem("device-closed", interfaceSubject(device), message);
}

function whyUnreachable({ device, subnet }: Member, inputs: RoleInputs): Problem {
  const message = `${device} was attached to a slice with the subnet ${subnet} and has not left it, so that stays unreachable. Take its address there away, or ${howToRelease(device, inputs)}.`;
  return problem("device-closed", interfaceSubject(device), message);
}

interface ClosedDevices {
  closed: readonly Member[];
  earlier: readonly Member[];
  retired: readonly DeviceName[];
  undecided: readonly DeviceName[];
  /** Under `release`, and still a WAN or attached. */
  inUse: readonly DeviceName[];
}

function closedDeviceProblems(
  { closed, earlier, retired, undecided, inUse }: ClosedDevices,
  inputs: RoleInputs,
): Problem[] {
  const retiredProblems = retired.map((device) => {
    const cause =
      inputs.memory.roles?.get(device)?.role === "wan"
        ? `${device} was a WAN, and no input makes it one now`
        : `The annotations list ${device} no more`;
    const message = `${cause}, so nothing is forwarded from it. List it under wans or lans, or ${howToRelease(device, inputs)}.`;
    return problem("device-closed", interfaceSubject(device), message);
  });
  const undecidedProblems = undecided.map((device) => {
    const message =
      `Until every resource can be read, ${device} may be in a slice, so it reaches the WANs, and neither a LAN nor ` +
      `the rest of its /16. Mend the other problems or, if it is a LAN, ${howToRelease(device, inputs)}.`;
    return problem("device-closed", interfaceSubject(device), message);
  });
  const pending = inUse.map((device) => {
    const message = `${device} is under release and still in use, so removing its slice or its WAN would open it. Remove that, or take ${device} out of release.`;
    return problem("release-pending", interfaceSubject(device), message);
  });
  return [
    ...closed.map((member) => whyClosed(member, inputs)),
    ...earlier.map((member) => whyUnreachable(member, inputs)),
    ...retiredProblems,
    ...undecidedProblems,
    ...pending,
  ];
}

export interface DeviceReview {
  /** The LANs that may turn out to be attachments, with the subnets to close for them. */
  undecided: Map<DeviceName, Prefix[]>;
  problems: Problem[];
  memory: Pick<SiteMemory, "roles" | "spentReleases">;
}

/**
 * The last step after `rolesOf`. Returns the LANs that cannot be trusted yet, a problem for each closed device, and the
 * roles to remember. `mayMissSlices` says that some slice's resources may not have been read.
 */
export function reviewDevices(
  inputs: RoleInputs,
  roles: Roles,
  { closed, earlier, claimed }: ResolvedClosedDevices,
  attached: readonly DeviceName[],
  mayMissSlices: boolean,
): DeviceReview {
  const { inventory, settings, memory, multiWan } = inputs;
  const released = activeReleases(settings, memory);
  const doubted = mayMissSlices ? [...undecidedLans(roles, inputs)] : [];
  const undecided = new Map(doubted.filter(([device]) => !released.includes(device)));
  // These are WANs only because of a router advertisement. One may still get an address and turn out to be a LAN with a
  // router on it, so its role is not remembered.
  const advertised = roles.wans.filter(
    (name) =>
      !hasOwnAddress(name, inventory) &&
      !settings.wans?.some(({ device }) => device === name) &&
      multiWan.wans.every(({ device, family, learned }) => device !== name || (family === 6 && learned)),
  );
  const inUse = [...attached, ...roles.wans];
  const awaited = [...inUse, ...claimed, ...doubted.map(([device]) => device)];
  // While slices may be missing, do not remember any new LAN. Even one with no address yet may be an attachment.
  const unknown = roles.lans.filter((name) => mayMissSlices && memory.roles && memory.roles.get(name)?.role !== "lan");
  return {
    undecided,
    problems: closedDeviceProblems(
      {
        closed,
        earlier,
        retired: roles.retired.filter((device) => !devicesUnderWans(inputs).includes(device)),
        undecided: [...undecided.keys()],
        inUse: released.filter((device) => inUse.includes(device)),
      },
      inputs,
    ),
    memory: {
      roles: rememberRoles(roles, inputs, [...unknown, ...advertised]),
      spentReleases: settings.release.filter((device) => !released.includes(device) || !awaited.includes(device)),
    },
  };
}
