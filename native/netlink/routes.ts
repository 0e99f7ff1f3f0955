import { constants } from "node:os";
import * as rt from "netlink/dist/rt/structs.js";
import { getU16, getU32, putU32 } from "netlink/dist/structs.js";
import { everything, families, fromBytes, lengthOf, prefixFrom, toBytes, type Family } from "../values/address.ts";
import type { DeviceName } from "../values/device-name.ts";
import { errnoOf } from "../values/failure.ts";
import type { DefaultRoute, Network } from "../values/network.ts";
import { remembered } from "../values/remembered.ts";
import { describeRoute, mainTable, routeFamily, routeMetrics, type Route } from "../values/routing.ts";
import { decoder } from "./decoder.ts";
import { deviceIndex } from "./devices.ts";
import { parsedOnce } from "./parsed-once.ts";
import { addressFamilies, writeFlags, type Body, type NetlinkSocket, type Sieve } from "./socket.ts";

const RTNH_F_ONLINK = 4;
const RTN_THROW = 9;
const headerOffsets = { family: 0, destinationLength: 1, table: 4, protocol: 5, type: 7 } as const;

/** Lets the kernel do the filtering, so that other programs' routes cost us little. */
function dumpRoutes(socket: NetlinkSocket, family: Family, { table, ...filter }: rt.Route, sieve?: Sieve): Buffer[] {
  const body: Body = [rt.formatRoute({ family: addressFamilies[family], ...filter }), rt.formatRouteAttrs({ table })];
  try {
    const replies = socket.dump({ operation: "list routes", type: rt.MessageType.GETROUTE, body, sieve });
    // A kernel without IPv6 answers with every family that it has.
    return replies.filter((message) => message[headerOffsets.family] === addressFamilies[family]);
  } catch (error) {
    // A table that never held a route does not exist.
    if (errnoOf(error) === constants.errno.ENOENT) return [];
    throw error;
  }
}

const namesByIndex = remembered(
  (devices: Network["devices"]): ReadonlyMap<number | undefined, DeviceName> =>
    new Map([...devices.values()].map(({ index, name }) => [index, name])),
);

export function hasProtocol(message: Buffer, protocol: number): boolean {
  return message[headerOffsets.protocol] === protocol;
}

export function isMainDefault(message: Buffer): boolean {
  return message[headerOffsets.destinationLength] === 0 && message[headerOffsets.table] === mainTable;
}

/** Each with the index of its device, whose name may change. */
const parseRoutes = parsedOnce((message): { route: Route; index: number | undefined } => {
  const { data, attrs } = rt.parseRouteMessage(message);
  const type = data.type === "UNICAST" ? "unicast" : "unreachable";
  const route: Route = {
    table: attrs.table ?? mainTable,
    destination: attrs.dst
      ? prefixFrom(fromBytes(attrs.dst), data.dstLen)
      : everything(data.family === addressFamilies[4] ? 4 : 6),
    metric: attrs.priority ?? 0,
    type,
    device: undefined,
    via: attrs.gateway && fromBytes(attrs.gateway),
    onLink: ((data.flags?.__unknown ?? 0) & RTNH_F_ONLINK) !== 0,
    source: attrs.prefsrc && fromBytes(attrs.prefsrc),
    mtu: attrs.metrics?.mtu && getU32(attrs.metrics.mtu),
  };
  // IPv6 reports an unreachable route as going through lo.
  return { route, index: type === "unicast" ? attrs.oif : undefined };
});

export function listOwnRoutes(socket: NetlinkSocket, protocol: number, devices: Network["devices"]): Route[] {
  const names = namesByIndex(devices);
  const messages = families
    .flatMap((family) => dumpRoutes(socket, family, { protocol }))
    .filter((message) => hasProtocol(message, protocol));
  return parseRoutes(messages).map(({ route, index }) => ({ ...route, device: names.get(index) }));
}

/** The hops of a route: its own, or those that a multipath route lists. */
function hopsOf(attrs: rt.RouteAttrs): rt.RouteAttrs[] {
  if (!attrs.multipath) return [attrs];
  const headerBytes = 8;
  const hops: rt.RouteAttrs[] = [];
  for (let rest = attrs.multipath; rest.length >= headerBytes;) {
    const length = Math.max(headerBytes, getU16(rest.subarray(0, 2)));
    const { ifindex } = rt.parseRouteNextHop(rest.subarray(0, headerBytes));
    hops.push({ ...rt.parseRouteAttrs(rest.subarray(headerBytes, length)), oif: ifindex });
    rest = rest.subarray(length);
  }
  return hops;
}

export function listDefaultRoutes(socket: NetlinkSocket, devices: Network["devices"]): DefaultRoute[] {
  const names = namesByIndex(devices);
  // The kernel has no filter for this, and a failover waits while the whole main table goes by.
  const isDefault: Sieve = (bytes, start) => bytes[start + headerOffsets.destinationLength] === 0;
  return families.flatMap((family) =>
    dumpRoutes(socket, family, { table: mainTable }, isDefault)
      .filter(isMainDefault)
      .map(decoder(rt.parseRouteMessage))
      // A route that we made for a user is an input already, and would feed back into itself.
      .filter(({ data, attrs }) => data.type === "UNICAST" && attrs.priority !== routeMetrics.users)
      .sort((one, other) => (one.attrs.priority ?? 0) - (other.attrs.priority ?? 0))
      .flatMap(
        decoder(({ data, attrs }) =>
          hopsOf(attrs).flatMap(({ oif, gateway }) => {
            const device = names.get(oif);
            const isFromNeighbour = data.protocol === "RA" || data.protocol === "DHCP";
            return device ? [{ family, device, via: gateway && fromBytes(gateway), isFromNeighbour }] : [];
          }),
        ),
      ),
  );
}

/** Whether the table has a default route, or what VPNs set in its place: two halves, or 2000::/3. */
export function hasRouteForAll(socket: NetlinkSocket, family: Family, table: number, shortestPrefix: number): boolean {
  const isWide: Sieve = (bytes, start) =>
    (bytes[start + headerOffsets.destinationLength] ?? 0) <= (family === 4 ? 1 : 3);
  return dumpRoutes(socket, family, { table }, isWide).some(
    (route) =>
      (route[headerOffsets.destinationLength] ?? 0) >= shortestPrefix && route[headerOffsets.type] !== RTN_THROW,
  );
}

function routeBody(route: Route, header: rt.Route, more: rt.RouteAttrs): Body {
  return [
    rt.formatRoute({ family: addressFamilies[routeFamily(route)], dstLen: lengthOf(route.destination), ...header }),
    rt.formatRouteAttrs({ dst: toBytes(route.destination), table: route.table, priority: route.metric, ...more }),
  ];
}

/** Adds the route, or replaces in one step the one with its key. `shared` guards a route of another program. */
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
    body: routeBody(route, header, {
      oif: route.device && deviceIndex(socket, route.device),
      gateway: route.via && toBytes(route.via),
      prefsrc: route.source && toBytes(route.source),
      metrics: route.mtu === undefined ? undefined : { mtu: putU32(route.mtu) },
    }),
  });
}

export function deleteRoute(socket: NetlinkSocket, protocol: number, route: Route): void {
  socket.request({
    operation: `delete route ${describeRoute(route)}`,
    type: rt.MessageType.DELROUTE,
    body: routeBody(route, { protocol, scope: "NOWHERE" }, {}),
  });
}
