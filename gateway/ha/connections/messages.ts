// What the active gateway tells a standby about its connections.
//
// A message is a version byte and then records. A record is a type byte, a length of 16 bits and a body. A later release
// may add types, and may add to the end of a body: the reader skips both. All numbers are big-endian.
//
//   key        protocol 8, length of an address 8, original tuple
//   tuple      source, destination, source port 16, destination port 16, zone 16
//   entry      key, reply tuple, status 8, state 8, mark 32, SCTP's two tags 32, timeout in seconds 32
//   tied       entry, and 8 bits: 1 if the client is tied, 2 if the server is, and 4 if it can finish at the sender
//   sticky     length of the set's name 8, name, "replaces" 8, count 16, and for each source its address and seconds 32
import { isStickySetName } from "../../../cnf/routing/plan-marks.ts";
import { Failure } from "../../../native/errors/failure.ts";
import {
  copiedStatusBits,
  ipProtocols,
  type ConntrackEntry,
  type Tuple,
} from "../../../native/netlink/conntrack-entry.ts";
import { big16, big32, byte, type Packed } from "../../../native/netlink/packed.ts";
import type { TimedElement } from "../../../native/nftables/elements.ts";
import type { TiedConnection } from "./ends.ts";

const version = 1;
const types = { begin: 1, whole: 2, shared: 3, tied: 4, ended: 5, sticky: 6 } as const;
const tiedBits = { client: 1, server: 2, canFinish: 4 } as const;
const recordHeaderBytes = 3;
/** Of an entry's fields after its tuples. */
const tailBytes = 18;
/** TCP and SCTP both have states up to this. */
const lastState = 9;
/** The standby writes so many to its kernel in a few milliseconds. */
export const recordsPerMessage = 250;

/** Names a connection. No two entries of a table have the same. */
export type Key = Packed;

/** Some of a sticky set's sources. The first part of a set `replaces` what it had. */
export interface StickySources {
  set: string;
  replaces: boolean;
  sources: TimedElement[];
}

export type ConnectionRecord =
  /** A whole table lies between these two. */
  | { type: "begin" | "whole" }
  | { type: "shared"; entry: ConntrackEntry }
  | ({ type: "tied" } & TiedConnection)
  | { type: "ended"; key: Key }
  | ({ type: "sticky" } & StickySources);

export class MessageError extends Failure {}

/** Joining makes one flat string. A sum of strings would keep all of its parts for as long as it is in a map. */
function flat(...parts: Packed[]): Packed {
  return parts.join("");
}

export function packTuple({ source, destination, sourcePort, destinationPort, zone }: Tuple): Packed {
  return flat(source, destination, big16(sourcePort), big16(destinationPort), big16(zone));
}

export function keyOf({ protocol, original }: ConntrackEntry): Key {
  return flat(byte(protocol), byte(original.source.length), packTuple(original));
}

/** All of an entry but its key and its timeout. */
export function detailsOf({ reply, status, state, mark, originalTag, replyTag }: ConntrackEntry): Packed {
  return flat(packTuple(reply), byte(status), byte(state), big32(mark), big32(originalTag), big32(replyTag));
}

function packSticky({ set, replaces, sources }: StickySources): Packed {
  const parts = sources.map(({ key, remainingMs }) => key + big32(Math.ceil(remainingMs / 1000)));
  return byte(set.length) + set + byte(Number(replaces)) + big16(sources.length) + parts.join("");
}

function bodyOf(record: ConnectionRecord): Packed {
  if (record.type === "sticky") return packSticky(record);
  if (!("entry" in record)) return "key" in record ? record.key : "";
  const entry = keyOf(record.entry) + detailsOf(record.entry) + big32(record.entry.timeoutSeconds);
  if (record.type === "shared") return entry;
  const ends = (record.isClientTied ? tiedBits.client : 0) | (record.isServerTied ? tiedBits.server : 0);
  return entry + byte(ends | (record.canFinish ? tiedBits.canFinish : 0));
}

export function encodeMessage(records: readonly ConnectionRecord[]): Buffer {
  const parts = records.map((record) => {
    const body = bodyOf(record);
    return byte(types[record.type]) + big16(body.length) + body;
  });
  return Buffer.from(byte(version) + parts.join(""), "latin1");
}

function tupleBytes(addressBytes: number): number {
  return 2 * addressBytes + 6;
}

function readTuple(body: Buffer, at: number, addressBytes: number): Tuple {
  const ports = at + 2 * addressBytes;
  return {
    source: body.toString("latin1", at, at + addressBytes),
    destination: body.toString("latin1", at + addressBytes, ports),
    sourcePort: body.readUInt16BE(ports),
    destinationPort: body.readUInt16BE(ports + 2),
    zone: body.readUInt16BE(ports + 4),
  };
}

export function parseKey(key: Key): Pick<ConntrackEntry, "protocol" | "original"> {
  return { protocol: key.charCodeAt(0), original: readTuple(Buffer.from(key, "latin1"), 2, key.charCodeAt(1)) };
}

/** Returns the length of the body's addresses. Throws unless it has room for its tuples and `restBytes`. */
function addressBytesOf(body: Buffer, tuples: number, restBytes: number): number {
  const addressBytes = body[1];
  if (addressBytes !== 4 && addressBytes !== 16) throw new MessageError("an address is neither IPv4 nor IPv6");
  if (body.length < 2 + tuples * tupleBytes(addressBytes) + restBytes) throw new MessageError("a record is too short");
  return addressBytes;
}

function readEntry(body: Buffer): ConntrackEntry {
  const addressBytes = addressBytesOf(body, 2, tailBytes);
  const tail = 2 + 2 * tupleBytes(addressBytes);
  const entry = {
    protocol: body.readUInt8(0),
    original: readTuple(body, 2, addressBytes),
    reply: readTuple(body, 2 + tupleBytes(addressBytes), addressBytes),
    status: body.readUInt8(tail) & copiedStatusBits,
    mark: body.readUInt32BE(tail + 2),
    timeoutSeconds: body.readUInt32BE(tail + 14),
    state: body.readUInt8(tail + 1),
    originalTag: body.readUInt32BE(tail + 6),
    replyTag: body.readUInt32BE(tail + 10),
  };
  const hasStates = entry.protocol === ipProtocols.tcp || entry.protocol === ipProtocols.sctp;
  if (entry.state > (hasStates ? lastState : 0)) throw new MessageError("a connection's state is unknown");
  return entry;
}

function readTied(body: Buffer): TiedConnection {
  const bits = body.readUInt8(2 + 2 * tupleBytes(addressBytesOf(body, 2, tailBytes + 1)) + tailBytes);
  const entry = readEntry(body);
  if (entry.protocol !== ipProtocols.tcp) throw new MessageError("a tied connection is not TCP");
  const has = (name: keyof typeof tiedBits): boolean => (bits & tiedBits[name]) !== 0;
  return { entry, isClientTied: has("client"), isServerTied: has("server"), canFinish: has("canFinish") };
}

function readSticky(body: Buffer): StickySources {
  const nameEnd = 1 + (body[0] ?? 0);
  const set = body.toString("latin1", 1, nameEnd);
  if (!isStickySetName(set)) throw new MessageError("a set is not a sticky rule's");
  const addressBytes = set.endsWith("4") ? 4 : 16;
  const [start, stride] = [nameEnd + 3, addressBytes + 4];
  const count = body.length < start ? Infinity : body.readUInt16BE(nameEnd + 1);
  if (body.length < start + count * stride) throw new MessageError("a record is too short");
  const sources = Array.from({ length: count }, (_, index) => start + index * stride).map((at) => ({
    key: body.toString("latin1", at, at + addressBytes),
    remainingMs: 1000 * Math.max(1, body.readUInt32BE(at + addressBytes)),
  }));
  return { set, replaces: body[nameEnd] !== 0, sources };
}

function readRecord(type: number, body: Buffer): ConnectionRecord | undefined {
  switch (type) {
    case types.begin:
      return { type: "begin" };
    case types.whole:
      return { type: "whole" };
    case types.shared:
      return { type: "shared", entry: readEntry(body) };
    case types.tied:
      return { type: "tied", ...readTied(body) };
    case types.ended:
      return { type: "ended", key: body.toString("latin1", 0, 2 + tupleBytes(addressBytesOf(body, 1, 0))) };
    case types.sticky:
      return { type: "sticky", ...readSticky(body) };
    default:
      return undefined;
  }
}

/** Throws a MessageError if any part is malformed. */
export function decodeMessage(message: Buffer): ConnectionRecord[] {
  if (message[0] !== version) throw new MessageError(`its version is ${message[0] ?? "missing"}, not ${version}`);
  const records: ConnectionRecord[] = [];
  for (let at = 1; at < message.length;) {
    const start = at + recordHeaderBytes;
    const end = start > message.length ? Infinity : start + message.readUInt16BE(at + 1);
    if (end > message.length) throw new MessageError("it ends in the middle of a record");
    const record = readRecord(message.readUInt8(at), message.subarray(start, end));
    if (record) records.push(record);
    at = end;
  }
  return records;
}
