// Encodes the commands to the data channel process, and decodes its events. daemon_link.h defines the format.
import { fromBytes, netmaskOf, outermost, toBytes, type Address, type Prefix } from "../net/address.ts";
import type { Ranges } from "../net/ranges.ts";
import type { Offloads } from "./path-descriptors.ts";

/** The peer's address and port, and our address. If that is absent when sending, routing chooses one. */
export interface Endpoints {
  address: Address;
  port: number;
  localAddress?: Address;
}

export interface DataKey {
  id: number;
  peerId: number;
  cipher: string;
  /** For each direction, sending first: the cipher key (32 bytes) and the implicit IV (8). */
  material: Buffer;
}

/** In the order of `Mode` and `OnMetered` in policy.h. */
const modes = ["once", "resend", "duplicate"] as const;
const meteredUses = ["never", "withinBudget", "always"] as const;

/** How to send a packet. */
export interface Policy {
  mode: (typeof modes)[number];
  onMetered: (typeof meteredUses)[number];
  isFast: boolean;
}

/** What a class matches: protocols, sources, source ports, destinations, destination ports and DSCP values. */
export type ClassRanges = [Ranges, Ranges, Ranges, Ranges, Ranges, Ranges];

/** What a path is good for as the second one of `duplicate` and `resend`. */
export interface Standby {
  /** 1 is the best. With 0, the path carries only what is routed to it. */
  rank: number;
  mtu: number;
  isMetered: boolean;
  isOverBudget: boolean;
}

/** The places for paths in one process. */
export const slots = [0, 1, 2, 3, 4, 5, 6, 7];
export const instanceBytes = 8;
export const packetCounts = ["queuePassed", "queueDrops", "copies", "repairs", "lateCopies"] as const;
export type PacketCount = (typeof packetCounts)[number];
/** In the order of `PathCounters` in tunnel.h. */
const counterNames = ["receivedBytes", "sentBytes", ...packetCounts] as const;
/** Why the data channel drops a datagram, in the order of `InboundKind` in inbound.h. */
export const refusalNames = ["malformed", "tlsAuth", "unauthentic", "replayed", "source"] as const;

/** Totals since the path was opened. */
export interface ChannelStats extends Record<(typeof counterNames)[number], number> {
  refused: Record<(typeof refusalNames)[number], number>;
}

/** A control packet that is authentic and fresh. */
export interface ControlEvent {
  packet: Buffer;
  endpoints: Endpoints;
  /** It is the first in which a client echoes one of our cookies. */
  isNewSession: boolean;
}

export type PathEvent =
  | ({ type: "control" } & ControlEvent)
  | { type: "floated"; endpoints: Endpoints }
  | { type: "rekey"; keyId: number }
  | { type: "stats"; stats: ChannelStats };

type ChannelEvent = PathEvent | { type: "closed"; reason: string };

const headerBytes = 4;
const endpointsBytes = 10;
const statsBytes = 8 * (counterNames.length + refusalNames.length);

export function bigEndian(value: number, bytes: number): Buffer {
  const buffer = Buffer.alloc(bytes);
  buffer.writeUIntBE(value, 0, bytes);
  return buffer;
}

function frame(type: number, ...parts: Buffer[]): Buffer {
  const length = parts.reduce((sum, part) => sum + part.length, 0);
  return Buffer.concat([bigEndian(type, 2), bigEndian(length, 2), ...parts]);
}

/** Writes the path's slot into a command, and returns the command. */
export function addressTo(slot: number, command: Buffer): Buffer {
  command.writeUInt8(slot);
  return command;
}

const encodeFlags = (...flags: boolean[]): Buffer => Buffer.from(flags.map(Number));

function encodePolicy({ mode, onMetered, isFast }: Policy): Buffer {
  return Buffer.from([modes.indexOf(mode), meteredUses.indexOf(onMetered), Number(isFast)]);
}

function encodeRanges(ranges: Ranges): Buffer {
  return Buffer.concat([bigEndian(ranges.length, 2), ...ranges.flat().map((bound) => bigEndian(bound, 4))]);
}

const encodeString = (text: string): Buffer => Buffer.concat([bigEndian(text.length, 1), Buffer.from(text)]);

function encodeEndpoints({ address, localAddress, port }: Endpoints): Buffer {
  return Buffer.concat([toBytes(address), localAddress ? toBytes(localAddress) : Buffer.alloc(4), bigEndian(port, 2)]);
}

function decodeEndpoints(bytes: Buffer): Endpoints {
  const localAddress = bytes.readUInt32BE(4) === 0 ? undefined : fromBytes(bytes.subarray(4, 8));
  return { address: fromBytes(bytes.subarray(0, 4)), localAddress, port: bytes.readUInt16BE(8) };
}

export const commands = {
  /** Sets the HMAC key that the peer signs its control packets with. */
  setTlsAuthKey: (digest: string, key: Buffer): Buffer => frame(0, encodeString(digest), key),
  sendControl: (packet: Buffer, endpoints: Endpoints): Buffer => frame(1, encodeEndpoints(endpoints), packet),
  /** Sets where data packets go, and names their session by our id. A server follows its client when that floats. */
  setPeer: (endpoints: Endpoints, sessionId: Buffer): Buffer => frame(2, encodeEndpoints(endpoints), sessionId),
  /** Starts to accept packets under a key. Never install a key twice: its packet ids, and so its nonces, would repeat. */
  installKey: ({ cipher, id, peerId, material }: DataKey): Buffer =>
    frame(3, encodeString(cipher), bigEndian(id, 1), bigEndian(peerId, 3), material),
  /** Starts to send with an installed key. */
  setSendKey: (keyId: number): Buffer => frame(4, bigEndian(keyId, 1)),
  deleteKey: (keyId: number): Buffer => frame(5, bigEndian(keyId, 1)),
  sendPing: (): Buffer => frame(6),
  /** Limits how many bytes the kernel gets as one GSO packet. */
  setMaxGsoBytes: (bytes: number): Buffer => frame(7, bigEndian(Math.min(Math.floor(bytes), 0xffff), 2)),
  /** Makes a client send from a new port, and accept control packets only for the session with this id of ours. */
  dial: (sessionId: Buffer): Buffer => frame(8, sessionId),
  /** Sets the peer's cipher key and HMAC key for dynamic tls-crypt. With none, renegotiations use tls-auth. */
  setTlsCryptKeys: (keys: Buffer = Buffer.alloc(0)): Buffer => frame(9, keys),
  /** Sets the source addresses that the peer's packets may have inside the tunnel. Until then there are none. */
  setSources: (sources: readonly Prefix[]): Buffer =>
    frame(10, ...outermost(sources).flatMap((prefix) => [toBytes(prefix), toBytes(netmaskOf(prefix))])),
  /** Makes a server answer hard resets with cookies. Its answers have that replay id, and are signed with that key. */
  listen: (cookieSecret: Buffer, replayId: Buffer, key: Buffer): Buffer => frame(11, cookieSecret, replayId, key),
  /** The path's descriptors must have been sent. */
  openPath: (peerAddress: Address, offloads: Offloads): Buffer =>
    frame(12, toBytes(peerAddress), encodeFlags(offloads["tun-tso"], offloads["tun-uso"], offloads["udp-gso"])),
  closePath: (): Buffer => frame(13),
  /** Names the peer's process, if the session has agreed on multipath frames. */
  setPeerInstance: (instance: Buffer = Buffer.alloc(0)): Buffer => frame(14, instance),
  setStandby: ({ rank, mtu, isMetered, isOverBudget }: Standby): Buffer =>
    frame(15, bigEndian(rank, 1), bigEndian(mtu, 2), encodeFlags(isMetered, isOverBudget)),
  addClass: (policy: Policy, ranges: ClassRanges): Buffer =>
    frame(16, encodePolicy(policy), ...ranges.map(encodeRanges)),
  /** Puts the classes that were added in place of the old ones, on all paths. `policy` is for packets of no class. */
  useClasses: (policy: Policy): Buffer => frame(17, encodePolicy(policy)),
};

function decodeStats(body: Buffer): ChannelStats {
  const counts = <Name extends string>(names: readonly Name[], first: number): Record<Name, number> =>
    Object.fromEntries(names.map((name, index) => [name, Number(body.readBigUInt64BE(8 * (first + index)))])) as Record<
      Name,
      number
    >;
  return { ...counts(counterNames, 0), refused: counts(refusalNames, counterNames.length) };
}

/** Returns undefined for an unknown type or a wrong length. */
function decodeEvent(type: number, body: Buffer): ChannelEvent | undefined {
  if (type === 0) return { type: "closed", reason: body.toString("utf8", 0, 200) };
  if ((type === 1 || type === 5) && body.length > endpointsBytes) {
    const packet = body.subarray(endpointsBytes);
    return { type: "control", endpoints: decodeEndpoints(body), packet, isNewSession: type === 5 };
  }
  if (type === 2 && body.length === endpointsBytes) return { type: "floated", endpoints: decodeEndpoints(body) };
  if (type === 3 && body.length === 1) return { type: "rekey", keyId: body.readUInt8() };
  if (type === 4 && body.length === statsBytes) return { type: "stats", stats: decodeStats(body) };
  return undefined;
}

/** Decodes the complete events at the start of `bytes`. `rest` is the start of an incomplete one. */
export function decodeEvents(bytes: Buffer): { events: { slot: number; event: ChannelEvent }[]; rest: Buffer } {
  const events: { slot: number; event: ChannelEvent }[] = [];
  let rest = bytes;
  while (rest.length >= headerBytes && rest.length >= headerBytes + rest.readUInt16BE(2)) {
    const end = headerBytes + rest.readUInt16BE(2);
    const event = decodeEvent(rest.readUInt8(1), rest.subarray(headerBytes, end));
    if (event) events.push({ slot: rest.readUInt8(), event });
    rest = rest.subarray(end);
  }
  return { events, rest };
}
