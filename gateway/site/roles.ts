// Gives each device its role, from today's inputs and from the role that it had.
import type { MultiWan } from "../../cnf/model.ts";
import type { Roles } from "../../cnf/roles.ts";
import { expectedPrefixes, hasOwnAddress, type DeviceInventory } from "../../cnf/routing/inventory.ts";
import { distinct } from "../../native/collections/diff.ts";
import { isPrivate, type Prefix } from "../../native/net/address.ts";
import type { DeviceName } from "../../native/net/device-name.ts";
import { limits } from "../../native/parsing/limits.ts";
import type { Settings } from "../settings/settings.ts";
import { ipv4Of } from "../slices/members.ts";
import { guessedSubnet } from "../slices/slice-config.ts";
import type { FormerRole, SiteMemory } from "../store/memory.ts";

export interface RoleInputs {
  inventory: DeviceInventory;
  settings: Settings;
  memory: SiteMemory;
  multiWan: MultiWan;
  /** What WANs run over, by the mwan3 file. */
  lowerDevices: readonly DeviceName[];
}

/** The entries under `release` that can act. One that found nothing to release is spent until it is written anew. */
export function activeReleases({ release }: Settings, { spentReleases }: SiteMemory): DeviceName[] {
  return release.filter((device) => !spentReleases.includes(device));
}

export function formerDevices({ roles }: SiteMemory, isWanted: (former: FormerRole) => boolean): DeviceName[] {
  return [...(roles ?? [])].flatMap(([device, former]) => (isWanted(former) ? device : []));
}

export function isSelected(slice: string, { onlySlices }: Settings): boolean {
  return onlySlices?.includes(slice) ?? true;
}

export function chosenAttachments(settings: Settings): DeviceName[] {
  return [...settings.slices].flatMap(([name, slice]) => (isSelected(name, settings) ? (slice.interface ?? []) : []));
}

function wanDevices({ wans }: MultiWan): DeviceName[] {
  return distinct(wans.map(({ device }) => device));
}

/** The pod's devices that only carry a WAN, such as PPPoE. With no role they would pass for LANs. */
export function devicesUnderWans({ inventory, multiWan, lowerDevices }: RoleInputs): DeviceName[] {
  const given = [...wanDevices(multiWan), ...inventory.listedInside];
  return inventory.podDevices.flatMap(({ name }) => (lowerDevices.includes(name) && !given.includes(name) ? name : []));
}

/**
 * The devices that would open if their former role were forgotten: a WAN that no input makes one any more, and a device
 * of the pod that the annotations have stopped listing, which would pass for the cluster network.
 */
export function retiredDevices({ inventory, settings, memory, multiWan }: RoleInputs): DeviceName[] {
  const annotated = inventory.podDevices.map(({ name }) => name);
  const given = [...wanDevices(multiWan), ...inventory.listedInside, ...activeReleases(settings, memory)];
  return [...(memory.roles ?? [])].flatMap(([device, { role, isAnnotated }]) => {
    const isThere = inventory.network.devices.has(device) || annotated.includes(device);
    const isAtRisk = role === "wan" || (isAnnotated && !annotated.includes(device));
    return isThere && isAtRisk && !given.includes(device) ? device : [];
  });
}

/** The devices that may be LANs or attachments. */
export function insideDevices(
  { inventory, settings, multiWan }: RoleInputs,
  retired: readonly DeviceName[],
): DeviceName[] {
  const outside = [...wanDevices(multiWan), ...retired];
  return distinct([...inventory.podDevices.map(({ name }) => name), ...settings.lans]).filter(
    (name) => !outside.includes(name),
  );
}

export function rolesOf(inputs: RoleInputs, retired: readonly DeviceName[], inSlices: readonly DeviceName[]): Roles {
  const { inventory, settings, memory, multiWan } = inputs;
  const wans = wanDevices(multiWan);
  const attachments = distinct([...inSlices, ...chosenAttachments(settings)]);
  const lans = insideDevices(inputs, retired).filter((name) => !attachments.includes(name));
  const hasWan = multiWan.wans.some(({ family, enabled }) => family === 4 && enabled);
  const uplink = hasWan ? undefined : inventory.network.defaultRoutes.find(({ family }) => family === 4)?.device;
  const annotated = inventory.podDevices.map(({ name }) => name);
  return {
    wans,
    lans,
    attachments,
    retired: retired.filter((name) => !attachments.includes(name)),
    implicitUplinks: uplink && ![...lans, ...attachments, ...wans].includes(uplink) ? [uplink] : [],
    annotated,
    formerlyAnnotated: [...wans, ...lans, ...attachments, ...retired].filter(
      (name) =>
        !annotated.includes(name) && memory.roles?.get(name)?.isAnnotated && inventory.network.devices.has(name),
    ),
  };
}

/**
 * For while some slice's resources cannot be read: the LANs that have never been seen beside whole inputs, and so may
 * be attachments, with the subnets that their slices would have.
 */
export function undecidedLans({ lans }: Roles, { inventory, memory }: RoleInputs): Map<DeviceName, Prefix[]> {
  const { roles } = memory;
  const entries = lans
    .filter((device) => roles && roles.get(device)?.role !== "lan")
    .map(
      (device) => [device, ipv4Of(expectedPrefixes(device, inventory)).filter(isPrivate).map(guessedSubnet)] as const,
    );
  return new Map(entries.filter(([, prefixes]) => prefixes.length > 0));
}

/** `unsure` are the devices whose present role must not be relied on later. */
export function rememberRoles(
  roles: Roles,
  inputs: RoleInputs,
  unsure: readonly DeviceName[],
): Map<DeviceName, FormerRole> {
  const { inventory, settings, memory } = inputs;
  const annotated = [...roles.annotated, ...roles.formerlyAnnotated];
  const hadAddress = (device: DeviceName): boolean =>
    hasOwnAddress(device, inventory) || (memory.roles?.get(device)?.hadAddress ?? false);
  const entries = (role: FormerRole["role"], devices: DeviceName[]): [DeviceName, FormerRole][] =>
    devices
      .filter((device) => !unsure.includes(device))
      .map((device) => [device, { role, isAnnotated: annotated.includes(device), hadAddress: hadAddress(device) }]);
  const present = [
    ...entries("wan", [...roles.wans, ...devicesUnderWans(inputs)]),
    ...entries("lan", roles.lans),
    ...entries("slice", roles.attachments),
  ];
  // A host's WAN may come late, as a modem does. A pod's device that has gone stays away.
  const absent = [...(memory.roles ?? [])].filter(
    ([device, { role, isAnnotated }]) =>
      roles.retired.includes(device) ||
      (role === "wan" &&
        !isAnnotated &&
        !inventory.network.devices.has(device) &&
        !activeReleases(settings, memory).includes(device)),
  );
  return new Map(distinct([...present, ...absent.slice(0, limits.devices)], ([device]) => device));
}
