import {
  contains,
  familyOf,
  hostOf,
  isLinkLocal,
  prefixFrom,
  type Address,
  type Family,
  type Prefix,
} from "../../native/net/address.ts";
import type { DeviceName } from "../../native/net/device-name.ts";
import { prefixesOf, type Network } from "../../native/net/network.ts";
import type { OvnNetwork } from "../annotations/ovn-network.ts";
import type { PodDevice } from "../annotations/pod-devices.ts";
import type { WanOptions } from "../intent.ts";

/** What is known of the devices before any of them has a role. */
export interface DeviceInventory {
  podDevices: readonly PodDevice[];
  ovnNetworks: readonly OvnNetwork[];
  network: Network;
  /** Undefined when the settings name no WANs. */
  listedWans?: readonly WanOptions[];
  /** The devices that the settings make LANs or attachments, and those that were in a slice. None can be a WAN. */
  listedInside: readonly DeviceName[];
}

/** The live addresses or, while the device has none, those that the annotations promise. */
export function expectedPrefixes(device: DeviceName, { podDevices, network }: DeviceInventory): Prefix[] {
  const live = prefixesOf(network.devices.get(device));
  const promised = podDevices.find(({ name }) => name === device)?.addresses ?? [];
  return live.length > 0 ? live : promised.map((address) => prefixFrom(address));
}

/** Whether the annotations or the admin gave the device an address, and not only its neighbours. */
export function hasOwnAddress(device: DeviceName, { podDevices, network }: DeviceInventory): boolean {
  const promised = podDevices.find(({ name }) => name === device)?.addresses ?? [];
  const live = network.devices.get(device)?.addresses ?? [];
  return promised.length > 0 || live.some(({ prefix, isDynamic }) => !isDynamic && !isLinkLocal(prefix));
}

/** The device of the best default route. One that a neighbour gave to a LAN or an attachment does not count. */
export function mainDevice(inventory: DeviceInventory): DeviceName | undefined {
  const inside = [...inventory.listedInside, ...inventory.podDevices.map(({ name }) => name)];
  const isListedWan = (name: DeviceName): boolean =>
    inventory.listedWans?.some(({ device }) => device === name) ?? false;
  return inventory.network.defaultRoutes.find(
    ({ device, isFromNeighbour }) =>
      !isFromNeighbour || isListedWan(device) || !inside.includes(device) || !hasOwnAddress(device, inventory),
  )?.device;
}

/** Every name that a device goes by, best first: its `name` in the settings, its own, and its network's. */
export function deviceNames({
  listedWans = [],
  listedInside,
  podDevices,
  network,
}: DeviceInventory): Map<string, DeviceName> {
  const own = [
    ...listedWans.map(({ device }) => device),
    ...listedInside,
    ...podDevices.map(({ name }) => name),
    ...network.devices.keys(),
  ];
  const pairs = [
    ...listedWans.flatMap(({ name, device }) => (name === undefined ? [] : [[name, device] as const])),
    ...own.map((device) => [device, device] as const),
    // UCI allows no hyphen or dot in a name.
    ...[
      ...podDevices.map(({ name, network: label }) => [label, name] as const),
      ...own.map((device) => [device, device] as const),
    ].flatMap(([label, device]) =>
      label === undefined ? [] : [[label, device] as const, [label.replace(/\W/g, "_"), device] as const],
    ),
  ];
  return new Map(pairs.toReversed());
}

/** The next hop that the annotations or an OVN network give the device. */
export function annotatedNextHop(
  device: DeviceName,
  family: Family,
  isWan: boolean,
  inventory: DeviceInventory,
): Address | undefined {
  const annotated = inventory.podDevices.find(({ name }) => name === device);
  const own = expectedPrefixes(device, inventory).map(hostOf);
  // Every OVN Network has a gateway, a LAN's too, so that one makes no device a WAN.
  const subnets = inventory.ovnNetworks
    .filter(({ name, provider }) => name === annotated?.network && (provider || isWan || annotated.defaultGateway))
    .flatMap((network) => network.subnets);
  const ownSubnets = subnets.filter(({ subnet }) => own.some((address) => contains(subnet, address)));
  const hops = [
    ...(annotated?.nextHops ?? []),
    ...(ownSubnets.length > 0 ? ownSubnets : subnets).flatMap(({ gateway }) => gateway ?? []),
  ];
  // On a LAN, the network's gateway is often this pod.
  return hops.find((hop) => familyOf(hop) === family && !own.includes(hop));
}
