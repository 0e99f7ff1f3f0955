import { constants } from "node:os";
import * as rt from "netlink/dist/rt/structs.js";
import { putU16, putU32 } from "netlink/dist/structs.js";
import { errnoOf } from "../errors/failure.ts";
import { families, familyOf, lengthOf, toBytes, type Family } from "../net/address.ts";
import type { DeviceName } from "../net/device-name.ts";
import type { DefaultRoute, Device, Network, StaticRoute } from "../net/network.ts";
import { describeRoute, mainTable, routeFamily, routeMetrics, type Route } from "../net/routing.ts";
import { deviceIndex } from "./devices.ts";
import { parseRouteMessage, routeOffsets, RTA, RTNH_F_ONLINK, type RouteMessage } from "./route-message.ts";
import { addressFamilies, attributes, writeFlags, type Body, type NetlinkSocket, type Sieve } from "./socket.ts";

const RTPROT = { kernel: 2, routerAdvertisement: 9, dhcp: 16 } as const;
const RTN_THROW = 9;

type RouteFilter = rt.Route & { oif?: number };

/** Lets the kernel do the filtering, so that other programs' routes cost us little. */
function dumpRoutes(
  socket: NetlinkSocket,
  family: Family,
  { table, oif, ...filter }: RouteFilter,
  sieve?: Sieve,
): Buffer[] {
  const body = [rt.formatRoute({ family: addressFamilies[family], ...filter }), rt.formatRouteAttrs({ table, oif })];
  try {
    const replies = socket.dump({ operation: "list routes", type: rt.MessageType.GETROUTE, body, sieve });
    // A kernel without IPv6 answers with every family that it has.
    return replies.filter((message) => message[routeOffsets.family] === addressFamilies[family]);
  } catch (error) {
    // A table that never held a route does not exist.
    if (errnoOf(error) === constants.errno.ENOENT) return [];
    throw error;
  }
}

function namesByIndex(devices: Network["devices"]): ReadonlyMap<number | undefined, DeviceName> {
  return new Map([...devices.values()].map(({ index, name }) => [index, name]));
}

export function hasProtocol(message: Buffer, protocol: number): boolean {
  return message[routeOffsets.protocol] === protocol;
}

export function isMainDefault(message: Buffer): boolean {
  return message[routeOffsets.destinationLength] === 0 && message[routeOffsets.table] === mainTable;
}

export function listOwnRoutes(socket: NetlinkSocket, protocol: number, devices: Network["devices"]): Route[] {
  const names = namesByIndex(devices);
  const messages = families
    .flatMap((family) => dumpRoutes(socket, family, { protocol }))
    .filter((message) => hasProtocol(message, protocol));
  return messages
    .map(parseRouteMessage)
    .map(({ table, destination, metric, type, hops: [hop], onLink, source, mtu }) => ({
      table,
      destination,
      metric,
      type: type === "unicast" ? type : "unreachable",
      // IPv6 reports an unreachable route as going through lo.
      device: type === "unicast" ? names.get(hop?.index) : undefined,
      via: hop?.via,
      onLink,
      source,
      mtu,
    }));
}

export function listDefaultRoutes(socket: NetlinkSocket, devices: Network["devices"]): DefaultRoute[] {
  const names = namesByIndex(devices);
  // The kernel has no filter for this, and a failover waits while the whole main table goes by.
  const isDefault: Sieve = (bytes, start) => bytes[start + routeOffsets.destinationLength] === 0;
  return families.flatMap((family) =>
    dumpRoutes(socket, family, { table: mainTable }, isDefault)
      .filter(isMainDefault)
      .map(parseRouteMessage)
      // Skip the routes that we added for a user, or our own output would become our input.
      .filter(({ type, metric }) => type === "unicast" && metric !== routeMetrics.users)
      .sort((one, other) => one.metric - other.metric)
      .flatMap(({ protocol, hops, metric, from, source, mtu }) =>
        hops.flatMap(({ index, via }): DefaultRoute[] => {
          const device = names.get(index);
          const isFromNeighbour = protocol === RTPROT.routerAdvertisement || protocol === RTPROT.dhcp;
          return device ? [{ family, device, via, metric, from, source, mtu, isFromNeighbour }] : [];
        }),
      ),
  );
}

/** Whether the table has a default route, or what VPNs set in its place: two halves, or 2000::/3. */
export function hasRouteForAll(socket: NetlinkSocket, family: Family, table: number, shortestPrefix: number): boolean {
  const isWide: Sieve = (bytes, start) =>
    (bytes[start + routeOffsets.destinationLength] ?? 0) <= (family === 4 ? 1 : 3);
  return dumpRoutes(socket, family, { table }, isWide).some(
    (route) => (route[routeOffsets.destinationLength] ?? 0) >= shortestPrefix && route[routeOffsets.type] !== RTN_THROW,
  );
}

/** Past this many, as in a full BGP table, reading them would hold up a failover. */
const mostRivals = 4096;

/**
 * Reads up to `most` main-table routes through the device, and returns those that are the best to their destinations.
 */
export function listRoutesBy(socket: NetlinkSocket, device: Device, family: Family, most: number): StaticRoute[] {
  const list = (filter: RouteFilter, limit: number, isWanted: (length: number) => boolean): RouteMessage[] => {
    let count = 0;
    const sieve: Sieve = (bytes, start) =>
      isWanted(bytes[start + routeOffsets.destinationLength] ?? 0) &&
      bytes[start + routeOffsets.protocol] !== RTPROT.kernel &&
      count++ < limit;
    return dumpRoutes(socket, family, { table: mainTable, ...filter }, sieve).map(parseRouteMessage);
  };
  const own = list({ oif: device.index }, most, (length) => length > 0).filter(({ type }) => type === "unicast");
  if (own.length === 0) return [];
  const lengths = new Set(own.map(({ destination }) => lengthOf(destination)));
  const rivals = list({}, mostRivals + 1, (length) => lengths.has(length));
  if (rivals.length > mostRivals) return [];
  return own
    .filter(
      ({ destination, metric }) => !rivals.some((rival) => rival.destination === destination && rival.metric < metric),
    )
    .map(({ destination, hops }) => ({ destination, via: hops.find(({ index }) => index === device.index)?.via }));
}

function nextHopField({ destination, via }: Route): [type: number, value: Buffer][] {
  if (!via) return [];
  if (familyOf(via) === familyOf(destination)) return [[RTA.gateway, toBytes(via)]];
  return [[RTA.via, Buffer.concat([putU16(addressFamilies[familyOf(via)]), toBytes(via)])]];
}

function routeBody(route: Route, header: rt.Route, more: rt.RouteAttrs, ...raw: [number, Buffer][]): Body {
  return [
    rt.formatRoute({ family: addressFamilies[routeFamily(route)], dstLen: lengthOf(route.destination), ...header }),
    rt.formatRouteAttrs({ dst: toBytes(route.destination), table: route.table, priority: route.metric, ...more }),
    attributes(...raw),
  ];
}

/**
 * Adds the route, or atomically replaces the one with the same key. With `shared` it replaces nothing, as that route
 * may be another program's.
 */
export function putRoute(socket: NetlinkSocket, protocol: number, route: Route, shared: boolean): void {
  const header: rt.Route = {
    protocol,
    type: route.type === "unicast" ? "UNICAST" : "UNREACHABLE",
    scope: route.device && !route.via ? "LINK" : "UNIVERSE",
    flags: { __unknown: route.onLink ? RTNH_F_ONLINK : 0 },
  };
  socket.request({
    operation: `add route ${describeRoute(route)}`,
    type: rt.MessageType.NEWROUTE,
    flags: writeFlags.create | (shared ? writeFlags.exclusive : writeFlags.replace),
    body: routeBody(
      route,
      header,
      {
        oif: route.device && deviceIndex(socket, route.device),
        prefsrc: route.source && toBytes(route.source),
        metrics: route.mtu === undefined ? undefined : { mtu: putU32(route.mtu) },
      },
      ...nextHopField(route),
    ),
  });
}

export function deleteRoute(socket: NetlinkSocket, protocol: number, route: Route): void {
  socket.request({
    operation: `delete route ${describeRoute(route)}`,
    type: rt.MessageType.DELROUTE,
    body: routeBody(route, { protocol, scope: "NOWHERE" }, {}),
  });
}
