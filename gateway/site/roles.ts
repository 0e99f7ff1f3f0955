// Gives each device its role, from the current inputs and its previous role.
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
import type { PreviousRole, SiteMemory } from "../store/memory.ts";

export interface RoleInputs {
  inventory: DeviceInventory;
  settings: Settings;
  memory: SiteMemory;
  multiWan: MultiWan;
  /** The devices that WANs run over, according to the mwan3 file. */
  lowerDevices: readonly DeviceName[];
}

/**
 * Returns the entries under `release` that still have an effect. An entry that had nothing to release is spent until it
 * is removed and listed again.
 */
export function activeReleases({ release }: Settings, { spentReleases }: SiteMemory): DeviceName[] {
  return release.filter((device) => !spentReleases.includes(device));
}

export function devicesByPreviousRole(
  { roles }: SiteMemory,
  isWanted: (previous: PreviousRole) => boolean,
): DeviceName[] {
  return [...(roles ?? [])].flatMap(([device, previous]) => (isWanted(previous) ? device : []));
}

export function isSelected(slice: string, { onlySlices }: Settings): boolean {
  return onlySlices?.includes(slice) ?? true;
}

/** Returns the devices that the settings name as the `interface` of a slice that this daemon runs. */
export function chosenAttachments(settings: Settings): DeviceName[] {
  return [...settings.slices].flatMap(([name, slice]) => (isSelected(name, settings) ? (slice.interface ?? []) : []));
}

function wanDevices({ wans }: MultiWan): DeviceName[] {
  return distinct(wans.map(({ device }) => device));
}

/**
 * Returns the pod's devices that a WAN only runs over, such as the Ethernet under PPPoE. Otherwise they would be taken
 * for LANs.
 */
export function devicesUnderWans({ inventory, multiWan, lowerDevices }: RoleInputs): DeviceName[] {
  const given = [...wanDevices(multiWan), ...inventory.listedInside];
  return inventory.podDevices.flatMap(({ name }) => (lowerDevices.includes(name) && !given.includes(name) ? name : []));
}

/**
 * Returns the devices that stay closed because of their previous role. These are a WAN that no input makes a WAN any
 * more, and a pod's device that the annotations no longer list, which would be taken for the cluster network.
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

/** Returns the devices of each role. `inSlices` are the attachments, and the devices that stay closed for a slice. */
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
 * Returns the LANs that may really be attachments, each with the subnets that its slice would have. These are the LANs
 * never seen while all inputs were readable. Call it while some slice's resources cannot be read.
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

/** Returns the roles to store for the next plan. The present roles of the devices in `unsure` are not stored. */
export function rememberRoles(
  roles: Roles,
  inputs: RoleInputs,
  unsure: readonly DeviceName[],
): Map<DeviceName, PreviousRole> {
  const { inventory, settings, memory } = inputs;
  const annotated = [...roles.annotated, ...roles.formerlyAnnotated];
  const hadAddress = (device: DeviceName): boolean =>
    hasOwnAddress(device, inventory) || (memory.roles?.get(device)?.hadAddress ?? false);
  const entries = (role: PreviousRole["role"], devices: DeviceName[]): [DeviceName, PreviousRole][] =>
    devices
      .filter((device) => !unsure.includes(device))
      .map((device) => [device, { role, isAnnotated: annotated.includes(device), hadAddress: hadAddress(device) }]);
  const present = [
    ...entries("wan", [...roles.wans, ...devicesUnderWans(inputs)]),
    ...entries("lan", roles.lans),
    ...entries("slice", roles.attachments),
  ];
  // Remember a plain host's absent WAN, as it may appear late, like a modem. A pod's device that has gone does not
  // return.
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
