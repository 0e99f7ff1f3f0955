// Encodes the commands to the data channel process, and decodes its events. daemon_link.h defines the format.
import { fromBytes, netmaskOf, outermost, toBytes, type Address, type Prefix } from "../net/address.ts";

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

const offloadNames = ["tun-tso", "tun-uso", "udp-gso", "udp-gro"] as const;
/** Why the data channel drops a datagram, in the order of `InboundKind` in inbound.h. */
export const refusalNames = ["malformed", "tlsAuth", "unauthentic", "replayed", "source"] as const;

/** Totals since the process started. */
export interface ChannelStats {
  receivedBytes: number;
  sentBytes: number;
  refused: Record<(typeof refusalNames)[number], number>;
}

/** A control packet that is authentic and fresh. */
export interface ControlEvent {
  packet: Buffer;
  endpoints: Endpoints;
  /** It is the first in which a client echoes one of our cookies. */
  isNewSession: boolean;
}

export type ChannelEvent =
  | { type: "ready"; offloads: string[] }
  | ({ type: "control" } & ControlEvent)
  | { type: "floated"; endpoints: Endpoints }
  | { type: "rekey"; keyId: number }
  | { type: "stats"; stats: ChannelStats };

const headerBytes = 3;
const endpointsBytes = 10;
const statsBytes = 8 * (2 + refusalNames.length);

export function bigEndian(value: number, bytes: number): Buffer {
  const buffer = Buffer.alloc(bytes);
  buffer.writeUIntBE(value, 0, bytes);
  return buffer;
}

function frame(type: number, ...parts: Buffer[]): Buffer {
  const length = parts.reduce((sum, part) => sum + part.length, 0);
  return Buffer.concat([bigEndian(type, 1), bigEndian(length, 2), ...parts]);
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
};

function decodeStats(body: Buffer): ChannelStats {
  const count = (index: number): number => Number(body.readBigUInt64BE(8 * index));
  const refused = Object.fromEntries(refusalNames.map((reason, index) => [reason, count(2 + index)]));
  return { receivedBytes: count(0), sentBytes: count(1), refused: refused as ChannelStats["refused"] };
}

/** Returns undefined for an unknown type or a wrong length. */
function decodeEvent(type: number, body: Buffer): ChannelEvent | undefined {
  if (type === 0) return { type: "ready", offloads: offloadNames.filter((_, index) => body[index] === 1) };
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
export function decodeEvents(bytes: Buffer): { events: ChannelEvent[]; rest: Buffer } {
  const events: ChannelEvent[] = [];
  let rest = bytes;
  while (rest.length >= headerBytes && rest.length >= headerBytes + rest.readUInt16BE(1)) {
    const end = headerBytes + rest.readUInt16BE(1);
    const next = decodeEvent(rest.readUInt8(), rest.subarray(headerBytes, end));
    if (next) events.push(next);
    rest = rest.subarray(end);
  }
  return { events, rest };
}
