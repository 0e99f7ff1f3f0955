import { constants } from "node:os";
import * as rt from "netlink/dist/rt/structs.js";
import { getU32, putString, putU32, type StreamData } from "netlink/dist/structs.js";
import { errnoOf, Failure } from "../errors/failure.ts";
import {
  families,
  familyOf,
  fromBytes,
  lengthOf,
  prefixFrom,
  toBytes,
  type Family,
  type Prefix,
} from "../net/address.ts";
import { isIfbName, parseDeviceName, type DeviceName } from "../net/device-name.ts";
import type { Device, DeviceAddress, DeviceOption } from "../net/network.ts";
import { decoder } from "./decoder.ts";
import { field, fields, textOf } from "./fields.ts";
import { addressFamilies, attributes, writeFlags, type Body, type NetlinkSocket } from "./socket.ts";

const IFLA = { address: 1, name: 3, mtu: 4, queueLength: 13, linkInfo: 18, familySpecific: 26 } as const;
const IFF = { up: 0x1, pointToPoint: 0x10, noArp: 0x80, lowerUp: 0x1_0000 } as const;
const IFA = { address: 1, local: 2, cacheInfo: 6 } as const;
const IFA_F = { noDad: 0x02, tentative: 0x40, permanent: 0x80 } as const;
const IFLA_INFO_KIND = 1;
const IFLA_INFO_DATA = 2;
const IFLA_XFRM_IF_ID = 2;
const IFLA_INET_CONF = 1;
const IFLA_INET6_CONF = 2;
/** The kernel's IPV4_DEVCONF_* numbers, which start at 1. */
const optionNumbers: Record<DeviceOption, number> = {
  rp_filter: 8,
  arp_filter: 13,
  arp_announce: 18,
  arp_ignore: 19,
  promote_secondaries: 20,
  src_valid_mark: 24,
};
/** Places in each family's array of settings. */
const places = { forwarding: 0, acceptRa: 3 } as const;
const linkHeaderBytes = 16;
const addressHeaderBytes = 8;

function readSettings(familySpecific: Buffer | undefined): Pick<Device, "options" | "forwards" | "acceptRa"> {
  const values = {
    4: field(field(familySpecific, addressFamilies[4]), IFLA_INET_CONF),
    6: field(field(familySpecific, addressFamilies[6]), IFLA_INET6_CONF),
  };
  const read = (family: Family, place: number): number | undefined => {
    const array = values[family];
    return array && getU32(array.subarray(place * 4, place * 4 + 4));
  };
  return {
    options: Object.fromEntries(Object.entries(optionNumbers).map(([name, number]) => [name, read(4, number - 1)])),
    forwards: families.filter((family) => read(family, places.forwarding)),
    acceptRa: read(6, places.acceptRa),
  };
}

// The library's link codec insists on the statistics' length, which grows with the kernel. Read only what we use.
const parseDevice = decoder((message: Buffer): Device | undefined => {
  const index = getU32(message.subarray(4, 8));
  const flags = getU32(message.subarray(8, 12));
  const get = fields(message, linkHeaderBytes);
  const number = (value: Buffer | undefined): number => (value ? getU32(value) : 0);
  const name = parseDeviceName(textOf(get(IFLA.name)));
  if (!name) return undefined;
  const kind = textOf(field(get(IFLA.linkInfo), IFLA_INFO_KIND));
  const isPointToPoint = (flags & (IFF.pointToPoint | IFF.noArp)) !== 0 || !get(IFLA.address);
  return {
    name,
    index,
    mac: isPointToPoint ? "" : (get(IFLA.address)?.toString("hex") ?? ""),
    mtu: number(get(IFLA.mtu)),
    isTun: kind === "tun",
    isWireGuard: kind === "wireguard",
    isBridge: kind === "bridge",
    isIfb: kind === "ifb",
    ...(kind === "xfrm"
      ? { interfaceId: number(field(field(get(IFLA.linkInfo), IFLA_INFO_DATA), IFLA_XFRM_IF_ID)) }
      : {}),
    isPointToPoint,
    up: (flags & IFF.up) !== 0,
    carrier: (flags & IFF.lowerUp) !== 0,
    addresses: [],
    ...readSettings(get(IFLA.familySpecific)),
  };
});

export const parseAddressMessage = decoder((message: Buffer): { index: number; address: DeviceAddress } | [] => {
  const family = message.readUInt8(0);
  const length = message.readUInt8(1);
  const flags = message.readUInt8(2);
  const get = fields(message, addressHeaderBytes);
  const far = get(IFA.address);
  const local = get(IFA.local) ?? far;
  const isIp = family === addressFamilies[4] || family === addressFamilies[6];
  // An address that is still being checked for duplicates cannot be a route's source.
  if (!isIp || !local || flags & IFA_F.tentative) return [];
  const address = {
    prefix: prefixFrom(fromBytes(local), length),
    ...(far && !far.equals(local) ? { peer: fromBytes(far) } : {}),
    ...(flags & IFA_F.permanent ? {} : { isDynamic: true }),
  };
  return { index: getU32(message.subarray(4, 8)), address };
});

export function listDevices(socket: NetlinkSocket): Map<DeviceName, Device> {
  const links = socket.dump({ operation: "list devices", type: rt.MessageType.GETLINK, body: rt.formatLink({}) });
  const devices = links.flatMap((message) => parseDevice(message) ?? []);
  const byIndex = new Map(devices.map((device) => [device.index, device]));

  const request = { operation: "list addresses", type: rt.MessageType.GETADDR, body: rt.formatAddress({}) };
  for (const { index, address } of socket.dump(request).flatMap((message) => parseAddressMessage(message)))
    byIndex.get(index)?.addresses.push(address);
  return new Map(devices.map((device) => [device.name, device]));
}

function byName(name: DeviceName, header: rt.Link, ...more: [number, StreamData][]): Body {
  return [rt.formatLink(header), attributes([IFLA.name, putString(name)], ...more)];
}

/**
 * A device can be made again under its name, so its index is asked for at each use. Throws if another kind of
 * device has an IFB's name, as what is redirected there would be lost.
 */
export function deviceIndex(socket: NetlinkSocket, name: DeviceName): number {
  const [reply] = socket.request({ operation: `find ${name}`, type: rt.MessageType.GETLINK, body: byName(name, {}) });
  if (reply && isIfbName(name) && !parseDevice(reply)?.isIfb) throw new Failure(`use ${name}, which is not an IFB`);
  return (reply && decoder(rt.parseLink)(reply.subarray(0, linkHeaderBytes)).index) ?? 0;
}

export function bringUp(socket: NetlinkSocket, name: DeviceName, mtu: number): void {
  const up = { flags: { up: true }, change: { up: true } } as const;
  const body = byName(name, up, [IFLA.mtu, putU32(mtu)]);
  socket.request({ operation: `bring up ${name}`, type: rt.MessageType.SETLINK, body });
}

/** Makes an IFB device that is up, or brings up the one that is there. */
export function putIfb(socket: NetlinkSocket, name: DeviceName): void {
  const up = { flags: { up: true }, change: { up: true } } as const;
  socket.request({
    operation: `create ${name}, which needs the kernel's ifb module`,
    type: rt.MessageType.NEWLINK,
    flags: writeFlags.create,
    body: byName(name, up, [IFLA.linkInfo, attributes([IFLA_INFO_KIND, putString("ifb")])]),
  });
}

/** Makes a device of the kernel's WireGuard, which is down and has no keys. */
export function createWireGuardDevice(socket: NetlinkSocket, name: DeviceName): void {
  socket.request({
    operation: `create the WireGuard device ${name}`,
    type: rt.MessageType.NEWLINK,
    flags: writeFlags.create | writeFlags.exclusive,
    body: byName(name, {}, [IFLA.linkInfo, attributes([IFLA_INFO_KIND, putString("wireguard")])]),
  });
}

export function deviceMtu(socket: NetlinkSocket, name: DeviceName): number | undefined {
  const [reply] = socket.request({ operation: `find ${name}`, type: rt.MessageType.GETLINK, body: byName(name, {}) });
  return reply && parseDevice(reply)?.mtu;
}

export function setQueueLength(socket: NetlinkSocket, name: DeviceName, packets: number): void {
  const body = byName(name, {}, [IFLA.queueLength, putU32(packets)]);
  socket.request({ operation: `set the queue length of ${name}`, type: rt.MessageType.SETLINK, body });
}

/** The kernel looks the kind up, loading its module, before it refuses the address. So the errno tells, and nothing is made. */
export function hasIfb(socket: NetlinkSocket): boolean {
  const kind = attributes([IFLA_INFO_KIND, putString("ifb")]);
  const body = [rt.formatLink({}), attributes([IFLA.address, Buffer.alloc(6)], [IFLA.linkInfo, kind])];
  try {
    socket.request({ operation: "ask for an IFB", type: rt.MessageType.NEWLINK, flags: writeFlags.create, body });
  } catch (error) {
    const { EADDRNOTAVAIL, ENOTSUP } = constants.errno;
    if (![EADDRNOTAVAIL, ENOTSUP].includes(errnoOf(error))) throw error;
    return errnoOf(error) === EADDRNOTAVAIL;
  }
  return true;
}

export function setDeviceOption(socket: NetlinkSocket, name: DeviceName, option: DeviceOption, value: number): void {
  const setting = attributes([IFLA_INET_CONF, attributes([optionNumbers[option], putU32(value)])]);
  const body = byName(name, {}, [IFLA.familySpecific, attributes([addressFamilies[4], setting])]);
  socket.request({ operation: `set ${option} on ${name}`, type: rt.MessageType.SETLINK, body });
}

export function deleteDevice(socket: NetlinkSocket, name: DeviceName): void {
  socket.request({ operation: `delete ${name}`, type: rt.MessageType.DELLINK, body: byName(name, {}) });
}

export function writeAddress(
  socket: NetlinkSocket,
  verb: "add" | "delete",
  name: DeviceName,
  { prefix, peer }: DeviceAddress,
): void {
  const header = {
    family: addressFamilies[familyOf(prefix)],
    prefixlen: lengthOf(prefix),
    index: deviceIndex(socket, name),
  };
  socket.request({
    operation: `${verb} address ${prefix} on ${name}`,
    type: verb === "add" ? rt.MessageType.NEWADDR : rt.MessageType.DELADDR,
    flags: verb === "add" ? writeFlags.create | writeFlags.replace : 0,
    body: [
      rt.formatAddress(header),
      rt.formatAddressAttrs({ local: toBytes(prefix), address: toBytes(peer ?? prefix) }),
    ],
  });
}

/**
 * Adds an address that the kernel removes by itself after this long, or renews it. An IPv6 address is usable at once, with
 * no check for duplicates.
 */
export function leaseAddress(socket: NetlinkSocket, name: DeviceName, prefix: Prefix, seconds: number): void {
  const header = Buffer.from([addressFamilies[familyOf(prefix)], lengthOf(prefix), IFA_F.noDad, 0]);
  const lifetimes = Buffer.concat([seconds, seconds, 0, 0].map((value) => putU32(value)));
  socket.request({
    operation: `add address ${prefix} on ${name}`,
    type: rt.MessageType.NEWADDR,
    flags: writeFlags.create | writeFlags.replace,
    body: [
      Buffer.concat([header, putU32(deviceIndex(socket, name))]),
      attributes([IFA.local, toBytes(prefix)], [IFA.address, toBytes(prefix)], [IFA.cacheInfo, lifetimes]),
    ],
  });
}
