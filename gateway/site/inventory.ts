// Lists the site's devices and their networks, from the kernel, the pod's annotations and the OVN resources.
import { readOvnNetwork } from "../../cnf/annotations/ovn-network.ts";
import { expectedPrefixes, type DeviceInventory } from "../../cnf/routing/inventory.ts";
import { distinct } from "../../native/collections/diff.ts";
import type { Problem } from "../../native/errors/problem.ts";
import { isTunnelDeviceName, loopback } from "../../native/net/device-name.ts";
import type { Network } from "../../native/net/network.ts";
import type { LastGood } from "../../native/parsing/last-good.ts";
import { resourceKey, type Resource } from "../../native/parsing/resource.ts";
import type { Member } from "../slices/members.ts";
import type { LocalNetwork } from "../slices/slice-config.ts";
import type { Inputs } from "../sources/inputs.ts";
import { isPresent } from "./closed-devices.ts";
import { chosenAttachments, type RoleInputs } from "./roles.ts";

export function inventoryOf(
  network: Network,
  inputs: Inputs,
  lastGood: LastGood<Resource[]>,
): { value: DeviceInventory; problems: Problem[] } {
  const problems: Problem[] = [];
  const ovnNetworks = inputs.resources
    .filter(({ kind }) => kind === "Network" || kind === "ProviderNetwork")
    .flatMap((resource) => {
      const outcome = lastGood.read(
        resourceKey(resource),
        { value: [resource], problems: [] },
        ([version = resource]) => readOvnNetwork(version),
      );
      problems.push(...outcome.problems);
      return outcome.value ?? [];
    });
  const { wans: listedWans, lans } = inputs.settings;
  const value = {
    podDevices: inputs.podDevices,
    ovnNetworks,
    network,
    listedWans,
    listedInside: [...lans, ...chosenAttachments(inputs.settings)],
  };
  return { value, problems };
}

/**
 * Adds the members to the inventory's inside devices, so that only the settings can make a WAN of a device that is
 * still in a slice's subnet.
 */
export function withMembers(inventory: DeviceInventory, members: readonly Member[], inputs: Inputs): DeviceInventory {
  const kept = members
    .map(({ device }) => device)
    .filter((name) => isPresent(name, inventory, inputs.settings))
    .filter((name) => !inventory.listedWans?.some(({ device }) => device === name));
  return { ...inventory, listedInside: distinct([...inventory.listedInside, ...kept]) };
}

export function localNetworks({ inventory, multiWan }: RoleInputs, { clusterNetworks }: Inputs): LocalNetwork[] {
  const devices = distinct([...inventory.network.devices.keys(), ...inventory.podDevices.map(({ name }) => name)]);
  const onDevices = devices
    .filter((device) => device !== loopback && !isTunnelDeviceName(device))
    .flatMap((device) => {
      const isWan = multiWan.wans.some((wan) => wan.device === device);
      return expectedPrefixes(device, inventory).map((prefix) => ({ device, prefix, isWan }));
    });
  return [...clusterNetworks.map((prefix) => ({ prefix })), ...onDevices];
}
