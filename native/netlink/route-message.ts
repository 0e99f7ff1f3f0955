// Reads a route's message. The library's codec throws at attributes that other programs' routes may have.
import { getU32, readU16 } from "netlink/dist/structs.js";
import { everything, fromBytes, prefixFrom, type Address, type Prefix } from "../net/address.ts";
import { decoder } from "./decoder.ts";
import { field, fields } from "./fields.ts";
import { addressFamilies } from "./socket.ts";

/** Of `struct rtmsg`. */
export const routeOffsets = {
  family: 0,
  destinationLength: 1,
  sourceLength: 2,
  table: 4,
  protocol: 5,
  type: 7,
  flags: 8,
} as const;
const headerBytes = 12;
/** Of `struct rtnexthop`. */
const hopHeaderBytes = 8;
export const RTA = {
  destination: 1,
  from: 2,
  device: 4,
  gateway: 5,
  metric: 6,
  source: 7,
  metrics: 8,
  multipath: 9,
  table: 15,
  via: 18,
} as const;
const RTAX_MTU = 2;
export const RTNH_F_ONLINK = 4;
const routeTypes: Partial<Record<number, RouteMessage["type"]>> = { 1: "unicast", 2: "local" };

export interface Hop {
  /** Of its device. */
  index?: number;
  /** It may be of the other family (RFC 8950). */
  via?: Address;
}

export interface RouteMessage {
  type: "unicast" | "local" | "other";
  protocol: number;
  table: number;
  destination: Prefix;
  /** The sources that an IPv6 route is for, if not all. */
  from?: Prefix;
  metric: number;
  /** Several for a multipath route. */
  hops: Hop[];
  onLink: boolean;
  source?: Address;
  mtu?: number;
}

const numberOf = (value: Buffer | undefined): number | undefined => value && getU32(value);

/** `RTA_VIA` is a family and an address, which need not be an IP address. */
function viaIn(get: (type: number) => Buffer | undefined): Address | undefined {
  const bytes = get(RTA.gateway) ?? get(RTA.via)?.subarray(2);
  return bytes && [4, 16].includes(bytes.length) ? fromBytes(bytes) : undefined;
}

function hopsIn(list: Buffer): Hop[] {
  const hops: Hop[] = [];
  for (let rest = list; rest.length >= hopHeaderBytes;) {
    const length = Math.max(hopHeaderBytes, readU16.call(rest, 0));
    hops.push({ index: getU32(rest.subarray(4, 8)), via: viaIn(fields(rest.subarray(0, length), hopHeaderBytes)) });
    rest = rest.subarray(length);
  }
  return hops;
}

/** For IPv4 and IPv6 routes. */
export const parseRouteMessage = decoder((message: Buffer): RouteMessage => {
  const get = fields(message, headerBytes);
  const byte = (name: keyof typeof routeOffsets): number => message.readUInt8(routeOffsets[name]);
  const [destination, from, source, multipath] = [RTA.destination, RTA.from, RTA.source, RTA.multipath].map(get);
  return {
    type: routeTypes[byte("type")] ?? "other",
    protocol: byte("protocol"),
    table: numberOf(get(RTA.table)) ?? byte("table"),
    destination: destination
      ? prefixFrom(fromBytes(destination), byte("destinationLength"))
      : everything(byte("family") === addressFamilies[4] ? 4 : 6),
    from: from && prefixFrom(fromBytes(from), byte("sourceLength")),
    metric: numberOf(get(RTA.metric)) ?? 0,
    hops: multipath ? hopsIn(multipath) : [{ index: numberOf(get(RTA.device)), via: viaIn(get) }],
    onLink: (getU32(message.subarray(routeOffsets.flags, headerBytes)) & RTNH_F_ONLINK) !== 0,
    source: source && fromBytes(source),
    mtu: numberOf(field(get(RTA.metrics), RTAX_MTU)),
  };
});
