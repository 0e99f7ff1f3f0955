// Decides which devices are WANs and where each one's next hop is.
import {
  contains,
  families,
  familyOf,
  hostOf,
  prefixFrom,
  type Address,
  type Family,
  type Prefix,
} from "../../native/values/address.ts";
import type { DeviceName } from "../../native/values/device-name.ts";
import { prefixesOf, type Network } from "../../native/values/network.ts";
import type { OvnNetwork } from "../annotations/ovn-network.ts";
import type { PodDevice } from "../annotations/pod-devices.ts";
import type { Tracking, Wan } from "../model.ts";

export interface WanOptions {
  device: DeviceName;
  name?: string;
  nextHop?: Address[];
  metric?: number;
  weight?: number;
  uploadKbps?: number;
  track?: Partial<Tracking>;
}

export interface Surroundings {
  podDevices: readonly PodDevice[];
  ovnNetworks: readonly OvnNetwork[];
  network: Network;
}

/** The live addresses or, while the device has none, those that the annotations promise. */
export function expectedPrefixes(
  device: DeviceName,
  { podDevices, network }: Omit<Surroundings, "ovnNetworks">,
): Prefix[] {
  const live = prefixesOf(network.devices.get(device));
  const promised = podDevices.find(({ name }) => name === device)?.addresses ?? [];
  return live.length > 0 ? live : promised.map((address) => prefixFrom(address));
}

function declaredNextHop(
  device: DeviceName,
  family: Family,
  isWan: boolean,
  around: Surroundings,
): Address | undefined {
  const annotated = around.podDevices.find(({ name }) => name === device);
  const own = expectedPrefixes(device, around).map(hostOf);
  // Every OVN Network has a gateway, a LAN's too, so that one makes no device a WAN.
  const subnets = around.ovnNetworks
    .filter(({ name, provider }) => name === annotated?.network && (provider || isWan || annotated.defaultGateway))
    .flatMap((network) => network.subnets);
  const ownSubnets = subnets.filter(({ subnet }) => own.some((address) => contains(subnet, address)));
  return [
    ...(annotated?.nextHops ?? []),
    ...(ownSubnets.length > 0 ? ownSubnets : subnets).flatMap(({ gateway }) => gateway ?? []),
    // On a LAN, the network's gateway is often this pod.
  ].find((hop) => familyOf(hop) === family && !own.includes(hop));
}

function trackingFor({ track = {} }: WanOptions, family: Family, nextHop: Address | undefined): Tracking {
  const listed = (track.targets ?? []).filter((target) => familyOf(target) === family);
  const targets = listed.length === 0 && nextHop ? [nextHop] : listed;
  return {
    targets,
    reliability: Math.min(track.reliability ?? 1, targets.length),
    intervalMs: track.intervalMs ?? 200,
    down: track.down ?? 3,
    up: track.up ?? 8,
  };
}

/**
 * `listed` is undefined when the settings name no WANs; `excluded` are the devices that they give another role.
 * The kernel drops a default route with its link and does not put it back. A WAN must not turn into a LAN for that,
 * so `former` holds the next hops that were learnt from such routes, by `wanKey`.
 */
export function resolveWans(
  listed: readonly WanOptions[] | undefined,
  excluded: readonly DeviceName[],
  around: Surroundings,
  former: ReadonlyMap<string, Address>,
): Wan[] {
  const candidates: readonly WanOptions[] =
    listed ?? around.podDevices.filter(({ name }) => !excluded.includes(name)).map(({ name }) => ({ device: name }));
  const wansByDevice = candidates.map((options) => {
    const { device } = options;
    const routed = families.map((family) => {
      const declared =
        options.nextHop?.find((hop) => familyOf(hop) === family) ?? declaredNextHop(device, family, !!listed, around);
      if (declared) return { family, nextHop: declared, learned: false, direct: false };
      const route = around.network.defaultRoutes.find((one) => one.device === device && one.family === family);
      const nextHop = route ? route.via : former.get(wanKey({ device, family }));
      return { family, nextHop, learned: true, direct: route !== undefined && !nextHop };
    });
    const [ipv4, ipv6] = routed.map(({ nextHop, direct }) => nextHop !== undefined || direct);
    // A listed WAN with no way out yet is an IPv4 WAN that waits for one.
    return { options, routed: routed.filter(({ family }) => (family === 6 ? ipv6 : ipv4 || (listed && !ipv6))) };
  });
  return wansByDevice
    .filter(({ routed }) => routed.length > 0)
    .flatMap(({ options, routed }, position) =>
      routed.map(({ family, nextHop, learned, direct }) => ({
        name: `${options.name ?? options.device}${family === 6 && routed.length > 1 ? "_6" : ""}`,
        device: options.device,
        family,
        nextHop,
        learned,
        direct,
        metric: options.metric ?? position + 1,
        weight: options.weight ?? 1,
        uploadKbps: options.uploadKbps,
        tracking: trackingFor(options, family, nextHop),
      })),
    );
}

export function wanKey({ device, family }: Pick<Wan, "device" | "family">): string {
  return `${device}/ipv${family}`;
}

export function hasWayOut({ nextHop, direct }: Wan): boolean {
  return nextHop !== undefined || direct;
}

/** Why the WAN cannot carry anything whatever the probes say, if so. */
export function whyUnusable(wan: Wan, network: Network): string | undefined {
  const device = network.devices.get(wan.device);
  if (!device) return "the device is missing";
  if (!device.up) return "the device is down";
  if (!device.carrier) return "there is no carrier";
  if (prefixesOf(device, wan.family).length === 0) return `it has no IPv${wan.family} address`;
  return hasWayOut(wan) ? undefined : "it has no next hop";
}
