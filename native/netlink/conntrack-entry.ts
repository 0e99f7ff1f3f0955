// A whole entry of the conntrack table: how the kernel reports it, and the requests that make the same entry elsewhere.
import { readU16 } from "netlink/dist/structs.js";
import { decoder } from "./decoder.ts";
import { attribute, big16, big32, byte, nest, type Packed } from "./packed.ts";
import { addressFamilies, writeFlags, type PackedRequest } from "./socket.ts";

export const IPCTNL_MSG_CT = { new: 0x100, get: 0x101, delete: 0x102 } as const;
const CTA = {
  originalTuple: 1,
  replyTuple: 2,
  status: 3,
  protocolInfo: 4,
  sourceNat: 6,
  timeout: 7,
  mark: 8,
  destinationNat: 13,
  zone: 18,
} as const;
const CTA_TUPLE = { addresses: 1, protocol: 2, zone: 3 } as const;
const CTA_IP = { 4: { source: 1, destination: 2 }, 6: { source: 3, destination: 4 } } as const;
const CTA_PROTO = { number: 1, source: 2, destination: 3 } as const;
/** The attribute of the id. Those of the type and the code follow it. */
const CTA_PROTO_ICMP_ID: Partial<Record<number, number>> = { 1: 4, 58: 7 };
const CTA_PROTOINFO = { tcp: 1, sctp: 3 } as const;
const CTA_PROTOINFO_STATE = 1;
const CTA_PROTOINFO_TCP_FLAGS = { original: 4, reply: 5 } as const;
const CTA_PROTOINFO_SCTP_TAG = { original: 2, reply: 3 } as const;
const CTA_NAT = { 4: 1, 6: 4, ports: 3 } as const;
const CTA_PROTONAT_PORT_MIN = 1;
const IPS = { seenReply: 0x2, assured: 0x4, confirmed: 0x8 } as const;
/** SACK is permitted, and the window is not checked: the kernel tells nobody its sequence numbers. */
const tcpFlags = 0x02 | 0x08;
/** Of `struct nfgenmsg`. */
const headerBytes = 4;

export const ipProtocols = { tcp: 6, udp: 17, sctp: 132 } as const;
export const tcpStates = { established: 3, timeWait: 7, close: 8 } as const;
/** TCP, UDP, DCCP, GRE with its keys, SCTP and UDP-Lite. */
const protocolsWithPorts = [6, 17, 33, 47, 132, 136];

/** One direction of a connection, as its packets arrive. */
export interface Tuple {
  source: Packed;
  destination: Packed;
  /** For ICMP, the id. */
  sourcePort: number;
  /** For ICMP, the type and the code. */
  destinationPort: number;
  zone: number;
}

export interface ConntrackEntry {
  protocol: number;
  original: Tuple;
  reply: Tuple;
  /** The kernel's bits for "has a reply" and "assured". */
  status: number;
  mark: number;
  timeoutSeconds: number;
  /** Of TCP or SCTP. It is 0 in an event that leaves the state as it was. */
  state: number;
  /** SCTP's verification tags. */
  originalTag: number;
  replyTag: number;
}

export const copiedStatusBits = IPS.seenReply | IPS.assured;

/** Whether only stray segments can follow. Most entries of a busy table are such. */
export function isClosed({ protocol, state }: ConntrackEntry): boolean {
  return protocol === ipProtocols.tcp && (state === tcpStates.timeWait || state === tcpStates.close);
}

export function familyOfTuple({ source }: Tuple): 4 | 6 {
  return source.length === 4 ? 4 : 6;
}

/** Where the values of some attributes begin, by type. It makes no buffers, as it runs eight times for each entry. */
function placesIn(bytes: Buffer, start: number, end: number): (number | undefined)[] {
  const places: number[] = [];
  for (let at = start; at + 4 <= end; at += (Math.max(4, readU16.call(bytes, at)) + 3) & ~3)
    places[readU16.call(bytes, at + 2) & 0x3fff] = at + 4;
  return places;
}

function nestedAt(bytes: Buffer, at: number | undefined): (number | undefined)[] {
  return at === undefined ? [] : placesIn(bytes, at, at - 4 + readU16.call(bytes, at - 4));
}

function numberAt(bytes: Buffer, at: number | undefined, length: number): number {
  return at === undefined ? 0 : bytes.readUIntBE(at, length);
}

function readTuple(bytes: Buffer, at: number | undefined, zone: number): [protocol: number, Tuple] | undefined {
  const parts = nestedAt(bytes, at);
  const addresses = nestedAt(bytes, parts[CTA_TUPLE.addresses]);
  const [types, length] = bytes[0] === addressFamilies[4] ? [CTA_IP[4], 4] : [CTA_IP[6], 16];
  const [source, destination] = [addresses[types.source], addresses[types.destination]];
  if (source === undefined || destination === undefined) return undefined;
  const ports = nestedAt(bytes, parts[CTA_TUPLE.protocol]);
  const protocol = numberAt(bytes, ports[CTA_PROTO.number], 1);
  const id = CTA_PROTO_ICMP_ID[protocol];
  const tuple = {
    source: bytes.toString("latin1", source, source + length),
    destination: bytes.toString("latin1", destination, destination + length),
    sourcePort: numberAt(bytes, ports[id ?? CTA_PROTO.source], 2),
    destinationPort:
      id === undefined
        ? numberAt(bytes, ports[CTA_PROTO.destination], 2)
        : (numberAt(bytes, ports[id + 1], 1) << 8) | numberAt(bytes, ports[id + 2], 1),
    zone: zone || numberAt(bytes, parts[CTA_TUPLE.zone], 2),
  };
  return [protocol, tuple];
}

/** Reads a listed entry or an event. Undefined unless it is of IPv4 or IPv6. */
export const parseEntry = decoder((bytes: Buffer): ConntrackEntry | undefined => {
  const places = placesIn(bytes, headerBytes, bytes.length);
  const zone = numberAt(bytes, places[CTA.zone], 2);
  const original = readTuple(bytes, places[CTA.originalTuple], zone);
  const reply = readTuple(bytes, places[CTA.replyTuple], zone);
  if (!original || !reply) return undefined;
  const infos = nestedAt(bytes, places[CTA.protocolInfo]);
  const info = nestedAt(bytes, infos[CTA_PROTOINFO.tcp] ?? infos[CTA_PROTOINFO.sctp]);
  const tags = original[0] === ipProtocols.sctp ? info : [];
  return {
    protocol: original[0],
    original: original[1],
    reply: reply[1],
    status: numberAt(bytes, places[CTA.status], 4) & copiedStatusBits,
    mark: numberAt(bytes, places[CTA.mark], 4),
    timeoutSeconds: numberAt(bytes, places[CTA.timeout], 4),
    state: numberAt(bytes, info[CTA_PROTOINFO_STATE], 1),
    originalTag: numberAt(bytes, tags[CTA_PROTOINFO_SCTP_TAG.original], 4),
    replyTag: numberAt(bytes, tags[CTA_PROTOINFO_SCTP_TAG.reply], 4),
  };
});

function portAttributes(protocol: number, { sourcePort, destinationPort }: Tuple): Packed {
  const id = CTA_PROTO_ICMP_ID[protocol];
  if (id === undefined)
    return attribute(CTA_PROTO.source, big16(sourcePort)) + attribute(CTA_PROTO.destination, big16(destinationPort));
  const [type, code] = [byte(destinationPort >> 8), byte(destinationPort & 0xff)];
  return attribute(id, big16(sourcePort)) + attribute(id + 1, type) + attribute(id + 2, code);
}

/** A zone that both directions have is not given in a tuple. */
function tupleAttribute(type: number, protocol: number, tuple: Tuple, zone: number = 0): Packed {
  const types = CTA_IP[familyOfTuple(tuple)];
  return nest(
    type,
    nest(CTA_TUPLE.addresses, attribute(types.source, tuple.source) + attribute(types.destination, tuple.destination)) +
      nest(CTA_TUPLE.protocol, attribute(CTA_PROTO.number, byte(protocol)) + portAttributes(protocol, tuple)) +
      zoneAttribute(CTA_TUPLE.zone, zone),
  );
}

/** A kernel without zones refuses even zone 0. */
function zoneAttribute(type: number, zone: number): Packed {
  return zone === 0 ? "" : attribute(type, big16(zone));
}

function headerOf(tuple: Tuple): Packed {
  return `${byte(addressFamilies[familyOfTuple(tuple)])}\0\0\0`;
}

/** The kernel finds an entry by the tuple of either direction. */
function naming(protocol: number, tuple: Tuple): Packed {
  return headerOf(tuple) + tupleAttribute(CTA.originalTuple, protocol, tuple) + zoneAttribute(CTA.zone, tuple.zone);
}

function protocolInfo({ protocol, state, originalTag, replyTag }: ConntrackEntry): Packed {
  if (state === 0) return "";
  const info = (type: number, rest: Packed): Packed =>
    nest(CTA.protocolInfo, nest(type, attribute(CTA_PROTOINFO_STATE, byte(state)) + rest));
  if (protocol === ipProtocols.sctp) {
    const { original, reply } = CTA_PROTOINFO_SCTP_TAG;
    return info(CTA_PROTOINFO.sctp, attribute(original, big32(originalTag)) + attribute(reply, big32(replyTag)));
  }
  const { original, reply } = CTA_PROTOINFO_TCP_FLAGS;
  const flagsAndMask = byte(tcpFlags) + byte(tcpFlags);
  return info(CTA_PROTOINFO.tcp, attribute(original, flagsAndMask) + attribute(reply, flagsAndMask));
}

function changeable(entry: ConntrackEntry): Packed {
  return (
    attribute(CTA.status, big32(entry.status | IPS.confirmed)) +
    attribute(CTA.timeout, big32(entry.timeoutSeconds)) +
    attribute(CTA.mark, big32(entry.mark)) +
    protocolInfo(entry)
  );
}

function natAttribute(type: number, address: Packed, port: number | undefined): Packed {
  const ports = port === undefined ? "" : nest(CTA_NAT.ports, attribute(CTA_PROTONAT_PORT_MIN, big16(port)));
  return nest(type, attribute(CTA_NAT[address.length === 4 ? 4 : 6], address) + ports);
}

/**
 * Fails with EEXIST if another entry has either tuple. The kernel translates only if it changes the reply's tuple
 * itself, so it is given the tuple without NAT, and the NAT as ranges of one. Both ranges are always given: without
 * them it would avoid a clash by choosing another port.
 */
export function creationOf(entry: ConntrackEntry): PackedRequest {
  const { protocol, original, reply } = entry;
  const isIcmp = protocol in CTA_PROTO_ICMP_ID;
  const hasPorts = protocolsWithPorts.includes(protocol);
  const untranslated = {
    source: original.destination,
    destination: original.source,
    sourcePort: isIcmp ? original.sourcePort : original.destinationPort,
    destinationPort: isIcmp ? reply.destinationPort : original.sourcePort,
    zone: reply.zone,
  };
  const hasOneZone = original.zone === reply.zone;
  const portOrId = isIcmp ? reply.sourcePort : reply.destinationPort;
  const body =
    headerOf(original) +
    tupleAttribute(CTA.originalTuple, protocol, original, hasOneZone ? 0 : original.zone) +
    tupleAttribute(CTA.replyTuple, protocol, untranslated, hasOneZone ? 0 : reply.zone) +
    zoneAttribute(CTA.zone, hasOneZone ? original.zone : 0) +
    natAttribute(CTA.destinationNat, reply.source, hasPorts ? reply.sourcePort : undefined) +
    natAttribute(CTA.sourceNat, reply.destination, hasPorts || isIcmp ? portOrId : undefined) +
    changeable(entry);
  return { type: IPCTNL_MSG_CT.new, flags: writeFlags.create | writeFlags.exclusive, body };
}

/** Leaves the NAT as it is. Fails with ENOENT if there is no such entry, and with EBUSY if it would clear a status bit. */
export function updateOf(entry: ConntrackEntry): PackedRequest {
  return { type: IPCTNL_MSG_CT.new, flags: 0, body: naming(entry.protocol, entry.original) + changeable(entry) };
}

export function deletionOf(protocol: number, tuple: Tuple): PackedRequest {
  return { type: IPCTNL_MSG_CT.delete, flags: 0, body: naming(protocol, tuple) };
}

export function lookupOf(protocol: number, tuple: Tuple): PackedRequest {
  return { type: IPCTNL_MSG_CT.get, flags: 0, body: naming(protocol, tuple) };
}
