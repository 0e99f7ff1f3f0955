// Decides which devices are WANs, where each one's next hop is, and how it is tracked.
import { distinct } from "../../native/collections/diff.ts";
import {
  families,
  familyOf,
  hostOf,
  isSpecial,
  lengthOf,
  parseAddress,
  type Address,
  type Family,
} from "../../native/net/address.ts";
import type { DeviceName } from "../../native/net/device-name.ts";
import { prefixesOf, presentPrefixesOf, type Device, type Network } from "../../native/net/network.ts";
import { routeFamily, type Route } from "../../native/net/routing.ts";
import type { RoutingIntent, WanOptions } from "../intent.ts";
import { allowanceOf } from "../metering/budget.ts";
import type { Wan } from "../model.ts";
import { completeTracking, type Tracking, type TrackingOptions } from "../tracking/options.ts";
import type { InterfaceNames, PlacedInterface } from "./interfaces.ts";
import { annotatedNextHop, expectedPrefixes, hasOwnAddress, mainDevice, type DeviceInventory } from "./inventory.ts";

export interface WanInputs {
  inventory: DeviceInventory;
  intent: RoutingIntent;
  names: InterfaceNames;
  /** Default routes that users' own routes give. */
  usersDefaults: readonly Route[];
  /**
   * Next hops that were learnt from default routes, by `wanKey`. The kernel drops such a route with its link and
   * does not put it back, and a WAN must not turn into a LAN for that.
   */
  former: ReadonlyMap<string, Address>;
  formerWans: readonly DeviceName[];
  /** The LANs and attachments that have had an address of their own, which may be away for a moment. */
  formerInside: readonly DeviceName[];
}

type Egress = Pick<Wan, "nextHop" | "learned" | "direct">;

export function wanKey({ device, family }: Pick<Wan, "device" | "family">): string {
  return `${device}/ipv${family}`;
}

export function hasEgress({ nextHop, direct }: Egress): boolean {
  return nextHop !== undefined || direct;
}

/** The addresses that the WAN sends from. */
export function addressesOf({ device, family, borrowedAddress }: Wan, network: Network): Address[] {
  const own = distinct(prefixesOf(network.devices.get(device), family).map(hostOf));
  return own.length > 0 || !borrowedAddress ? own : [borrowedAddress];
}

/** The address that this host's probes and its own connections leave the WAN from. A standby may have none. */
export function presentAddressOf({ device, family, borrowedAddress }: Wan, network: Network): Address | undefined {
  return presentPrefixesOf(network.devices.get(device), family).map(hostOf)[0] ?? borrowedAddress;
}

function findEgress(
  options: WanOptions,
  family: Family,
  section: PlacedInterface | undefined,
  demanded: boolean,
  inputs: WanInputs,
): Egress {
  const { device } = options;
  const { inventory, usersDefaults, former } = inputs;
  const declared =
    [...(options.nextHop ?? []), section?.nextHop].find((hop) => hop && familyOf(hop) === family) ??
    usersDefaults.find((route) => route.device === device && routeFamily(route) === family && route.via)?.via ??
    annotatedNextHop(device, family, demanded, inventory);
  if (declared) return { nextHop: declared, learned: false, direct: false };
  const live = inventory.network.devices.get(device);
  const route = inventory.network.defaultRoutes.find((one) => one.device === device && one.family === family);
  if (route?.via) return { nextHop: route.via, learned: true, direct: false };
  const isAddressed =
    prefixesOf(live, family).length > 0 || (family === 6 && options.routedPrefixes?.[0] !== undefined);
  if (route || (demanded && live?.isPointToPoint && isAddressed)) {
    const peer = live?.addresses.find(
      ({ prefix, peer }) => peer && familyOf(prefix) === family && !isSpecial(peer),
    )?.peer;
    return { nextHop: peer, learned: true, direct: true };
  }
  const ipv6Hop = family === 4 ? ipv6HopForIpv4(options, live) : undefined;
  if (ipv6Hop) return { nextHop: ipv6Hop, learned: false, direct: false };
  return { nextHop: former.get(wanKey({ device, family })), learned: true, direct: false };
}

/** The settings' IPv6 next hop, if the device has IPv4 and either no neighbour in it or nothing else to use that for. */
function ipv6HopForIpv4({ nextHop = [] }: WanOptions, live: Device | undefined): Address | undefined {
  const prefixes = prefixesOf(live, 4);
  const isAlone = prefixes.every((prefix) => lengthOf(prefix) === 32) || prefixesOf(live, 6).length === 0;
  return prefixes.length > 0 && isAlone ? nextHop[0] : undefined;
}

/**
 * Whether a device that nothing names as a WAN is one for the way out that it has in this family. What a neighbour
 * sends counts only for a device with no address of its own, which can be no LAN.
 */
function makesWan(device: DeviceName, family: Family, way: Egress, inputs: WanInputs): boolean {
  const { inventory, former, formerWans, formerInside } = inputs;
  if (!hasEgress(way) || !way.learned) return hasEgress(way);
  const routes = inventory.network.defaultRoutes.filter((route) => route.device === device && route.family === family);
  const hasIpv4 = expectedPrefixes(device, inventory).some((prefix) => familyOf(prefix) === 4);
  const wasOne = formerWans.includes(device) || (former.has(wanKey({ device, family })) && (family === 4 || !hasIpv4));
  const isAddressed = hasOwnAddress(device, inventory) || formerInside.includes(device) || (family === 6 && hasIpv4);
  return wasOne || !isAddressed || routes.some(({ isFromNeighbour }) => !isFromNeighbour);
}

function defined<Options extends object>(options: Options): Partial<Options> {
  return Object.fromEntries(Object.entries(options).filter(([, value]) => value !== undefined)) as Partial<Options>;
}

function trackingFor(
  own: TrackingOptions,
  file: TrackingOptions,
  family: Family,
  nextHop: Address | undefined,
): Tracking {
  const ofFamily = (targets: string[] = []): string[] =>
    targets.filter((target) => !parseAddress(target) || target.includes(":") === (family === 6));
  const fromSettings = ofFamily(own.targets);
  const fromFile = ofFamily(file.targets);
  // mwan3 runs no tracker without targets, so the timers of such a section never meant anything.
  const pace = own.pace ?? (fromFile.length > 0 ? "mwan3" : "steady");
  const { method, port, reliability, size, ttl, quality, initialState } = file;
  const inherited =
    fromFile.length === 0
      ? {}
      : pace === "mwan3"
        ? file
        : { method, port, reliability, size, ttl, quality, initialState };
  const options = { ...defined(inherited), ...defined(own), pace };
  const targets = fromSettings.length > 0 ? fromSettings : fromFile;
  const probedFamily = targets.length === 0 && nextHop ? familyOf(nextHop) : family;
  if (probedFamily === 6 && options.method === "arp") options.method = "ping";
  return targets.length > 0
    ? completeTracking({ ...options, targets })
    : completeTracking({ ...options, targets: nextHop ? [nextHop] : [] }, true);
}

/** The families of each device that something asks to use as a WAN. Undefined is whichever it has. */
function demands({ inventory, intent, names }: WanInputs): { device: DeviceName; family?: Family }[] {
  const tracked = names.placed.filter(({ enabled, tracking }) => enabled && (tracking.targets ?? []).length > 0);
  const members = intent.policies
    .flatMap((policy) => policy.members)
    .flatMap((member) => (member.peer ? [] : (names.locate(member) ?? [])));
  const isOff = (device: DeviceName, family?: Family): boolean =>
    names.placed.some((one) => one.device === device && one.family === family && !one.enabled);
  return [
    ...(inventory.listedWans ?? []).map(({ device }) => ({ device })),
    ...tracked,
    ...members.filter(({ device, family }) => !isOff(device, family)),
  ];
}

/** Without a list in the settings: the mwan3 file's order, then the annotation's. */
function candidates({ inventory, intent, names }: WanInputs, demanded: readonly DeviceName[]): DeviceName[] {
  const { listedWans, listedInside, podDevices } = inventory;
  const automatic = podDevices.map(({ name }) => name);
  // Under mwan3, what no rule matches takes the main table's default route, so that route's WAN leads.
  const leading = !listedWans && intent.rules.length > 0 ? [mainDevice(inventory) ?? []].flat() : [];
  const order = [
    ...(listedWans ?? []).map(({ device }) => device),
    ...leading,
    ...names.placed.map(({ device }) => device),
    ...automatic,
    ...demanded,
  ];
  return distinct(order).filter(
    (device) => !listedInside.includes(device) && (demanded.includes(device) || automatic.includes(device)),
  );
}

export function resolveWans(inputs: WanInputs): Wan[] {
  const { inventory, names } = inputs;
  const wanted = demands(inputs);
  const byDevice = candidates(inputs, distinct(wanted.map(({ device }) => device))).map((device) => {
    const options = inventory.listedWans?.find((listed) => listed.device === device) ?? { device };
    const asked = wanted.filter((demand) => demand.device === device).map(({ family }) => family);
    const sides = families.map((family) => {
      const sections = names.placed.filter((one) => one.device === device && one.family === family);
      const section = sections.find(({ enabled }) => enabled) ?? sections[0];
      return { family, section, way: findEgress(options, family, section, asked.length > 0, inputs) };
    });
    // A WAN with no way out yet is an IPv4 WAN that waits for one.
    const waits = asked.includes(undefined) && !sides.some(({ way }) => hasEgress(way));
    // An uplink that the settings leave out must not turn into a trusted LAN. It is filtered, and not used.
    const unlisted = inventory.listedWans !== undefined && asked.length === 0;
    const isWan = asked.length > 0 || sides.some(({ family, way }) => makesWan(device, family, way, inputs));
    const used = sides.filter(({ family, way }) => hasEgress(way) || asked.includes(family) || (waits && family === 4));
    return { options, unlisted, sides: isWan ? used : [] };
  });
  return byDevice
    .filter(({ sides }) => sides.length > 0)
    .flatMap(({ options, unlisted, sides }, position) =>
      sides.map(({ family, section, way }) => ({
        ...way,
        routedPrefixes: [],
        name: section?.name ?? `${options.name ?? options.device}${family === 6 && sides.length > 1 ? "_6" : ""}`,
        device: options.device,
        family,
        enabled: options.enabled ?? section?.enabled ?? !unlisted,
        unlisted: unlisted && !section,
        metered: options.metered ?? options.monthlyMegabytes !== undefined,
        allowance: allowanceOf(options),
        metric: options.metric ?? position + 1,
        isMetricGiven: options.metric !== undefined,
        weight: options.weight ?? 1,
        uploadKbps: options.uploadKbps,
        downloadKbps: options.downloadKbps,
        leastPercent: options.adaptive?.minPercent,
        tracking: trackingFor(options.track ?? {}, section?.tracking ?? {}, family, way.nextHop),
      })),
    );
}

/** Why the WAN cannot carry anything whatever the probes say, if so. */
export function whyUnusable(wan: Wan, network: Network): string | undefined {
  const device = network.devices.get(wan.device);
  if (!wan.enabled) return "it is not enabled";
  if (!device) return "the device is missing";
  if (!device.up) return "the device is down";
  if (!device.carrier) return "there is no carrier";
  if (addressesOf(wan, network).length === 0) return `it has no IPv${wan.family} address`;
  return hasEgress(wan) ? undefined : "it has no next hop";
}
