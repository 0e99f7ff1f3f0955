// The daemon's end of daemon_link.h. Numbers are big-endian, and a name has its length before it.
import { fromBytes, toBytes, type Address } from "../net/address.ts";

/** The two ends of a datagram. With no local address, routing chooses one. */
export interface Ends {
  address: Address;
  port: number;
  localAddress?: Address;
}

export interface DataKey {
  id: number;
  peerId: number;
  cipher: string;
  /** For each direction, sending first: 32 bytes of key and the nonce's last 8. */
  material: Buffer;
}

const offloadNames = ["tun-tso", "tun-uso", "udp-gso", "udp-gro"] as const;
export const refusalNames = ["malformed", "tlsAuth", "unauthentic", "replayed", "source"] as const;

export interface Tally {
  receivedBytes: number;
  sentBytes: number;
  refused: Record<(typeof refusalNames)[number], number>;
}

export type News =
  | { type: "ready"; offloads: string[] }
  | { type: "control"; packet: Buffer; ends: Ends }
  | { type: "moved"; ends: Ends }
  | { type: "worn"; keyId: number }
  | { type: "tally"; tally: Tally };

const headBytes = 3;
const endsBytes = 10;
const tallyBytes = 8 * (2 + refusalNames.length);

export function bigEndian(value: number, bytes: number): Buffer {
  const buffer = Buffer.alloc(bytes);
  buffer.writeUIntBE(value, 0, bytes);
  return buffer;
}

function frame(type: number, ...parts: Buffer[]): Buffer {
  const length = parts.reduce((sum, part) => sum + part.length, 0);
  return Buffer.concat([bigEndian(type, 1), bigEndian(length, 2), ...parts]);
}

const name = (text: string): Buffer => Buffer.concat([bigEndian(text.length, 1), Buffer.from(text)]);

function packEnds({ address, localAddress, port }: Ends): Buffer {
  return Buffer.concat([toBytes(address), localAddress ? toBytes(localAddress) : Buffer.alloc(4), bigEndian(port, 2)]);
}

function unpackEnds(bytes: Buffer): Ends {
  const localAddress = bytes.readUInt32BE(4) === 0 ? undefined : fromBytes(bytes.subarray(4, 8));
  return { address: fromBytes(bytes.subarray(0, 4)), localAddress, port: bytes.readUInt16BE(8) };
}

export const orders = {
  /** The tls-auth key that the peer signs with. */
  authKey: (digest: string, key: Buffer): Buffer => frame(0, name(digest), key),
  control: (packet: Buffer, ends: Ends): Buffer => frame(1, packEnds(ends), packet),
  /** Where data goes, until a server's client moves. */
  peer: (ends: Ends): Buffer => frame(2, packEnds(ends)),
  /** For receiving. Its packet ids start at 1, so a key must never be installed twice. */
  install: ({ cipher, id, peerId, material }: DataKey): Buffer =>
    frame(3, name(cipher), bigEndian(id, 1), bigEndian(peerId, 3), material),
  sendWith: (keyId: number): Buffer => frame(4, bigEndian(keyId, 1)),
  forget: (keyId: number): Buffer => frame(5, bigEndian(keyId, 1)),
  ping: (): Buffer => frame(6),
  limitRuns: (bytes: number): Buffer => frame(7, bigEndian(Math.min(Math.floor(bytes), 0xffff), 2)),
  newPort: (): Buffer => frame(8),
  /** The cipher key and the HMAC key that the peer wraps renegotiations with. Without them, it uses tls-auth. */
  cryptKeys: (keys: Buffer = Buffer.alloc(0)): Buffer => frame(9, keys),
};

function toTally(body: Buffer): Tally {
  const count = (place: number): number => Number(body.readBigUInt64BE(8 * place));
  const refused = Object.fromEntries(refusalNames.map((reason, place) => [reason, count(2 + place)]));
  return { receivedBytes: count(0), sentBytes: count(1), refused: refused as Tally["refused"] };
}

function toNews(type: number, body: Buffer): News | undefined {
  if (type === 0) return { type: "ready", offloads: offloadNames.filter((_, place) => body[place] === 1) };
  if (type === 1 && body.length > endsBytes)
    return { type: "control", ends: unpackEnds(body), packet: body.subarray(endsBytes) };
  if (type === 2 && body.length === endsBytes) return { type: "moved", ends: unpackEnds(body) };
  if (type === 3 && body.length === 1) return { type: "worn", keyId: body.readUInt8() };
  return type === 4 && body.length === tallyBytes ? { type: "tally", tally: toTally(body) } : undefined;
}

/** The whole messages at the start of what has been read, and what is left. */
export function readNews(bytes: Buffer): { news: News[]; rest: Buffer } {
  const news: News[] = [];
  let rest = bytes;
  while (rest.length >= headBytes && rest.length >= headBytes + rest.readUInt16BE(1)) {
    const end = headBytes + rest.readUInt16BE(1);
    const next = toNews(rest.readUInt8(), rest.subarray(headBytes, end));
    if (next) news.push(next);
    rest = rest.subarray(end);
  }
  return { news, rest };
}
