// Control packets under tls-auth: an opcode and key id, a session id, the HMAC, a replay id, acks, and a message.
import { createHmac, timingSafeEqual } from "node:crypto";
import { bigEndian } from "../../../native/channel/messages.ts";
import { parseStaticKey } from "../../credentials/key-material.ts";
import type { Profile } from "../../credentials/profile.ts";

export const opcodes = { softReset: 3, control: 4, ack: 5, clientReset: 7, serverReset: 8 } as const;
export const sessionIdBytes = 8;
export const headBytes = 1 + sessionIdBytes;
export const replayIdBytes = 8;
/** Of a packet with a message and four acks, without its HMAC. */
export const framingBytes = headBytes + replayIdBytes + 1 + 4 * 4 + sessionIdBytes + 4;
const mostAcks = 8;
const macBytes = { SHA1: 20, SHA256: 32, SHA384: 48, SHA512: 64 } as const;

/** What the reliable layer sends and takes. An ack has no message of its own. */
export interface Parcel {
  opcode: number;
  acks: number[];
  message?: { id: number; payload: Buffer };
}

export interface ControlPacket extends Parcel {
  keyId: number;
  /** The sender's, and the receiver's if there are acks. */
  sessionId: Buffer;
  peerSessionId?: Buffer;
}

export interface ReplayId {
  seconds: number;
  count: number;
}

function parseBody(
  opcode: number,
  body: Buffer,
): Pick<ControlPacket, "acks" | "peerSessionId" | "message"> | undefined {
  const count = body[0] ?? Infinity;
  const acksEnd = 1 + 4 * count;
  const messageStart = count === 0 ? acksEnd : acksEnd + sessionIdBytes;
  const isAck = opcode === opcodes.ack;
  if (count > mostAcks || body.length < messageStart + (isAck ? 0 : 4)) return undefined;
  return {
    acks: Array.from({ length: count }, (_, place) => body.readUInt32BE(1 + 4 * place)),
    peerSessionId: count === 0 ? undefined : body.subarray(acksEnd, messageStart),
    message: isAck ? undefined : { id: body.readUInt32BE(messageStart), payload: body.subarray(messageStart + 4) },
  };
}

export type OpenedPacket = (ControlPacket & { replayId: ReplayId }) | "tlsAuth" | "malformed";

/** A packet's three parts, as they are before tls-auth or tls-crypt is put on. */
export interface Parts {
  head: Buffer;
  replayId: Buffer;
  body: Buffer;
}

export function keyIdOf(bytes: Buffer): number {
  return (bytes[0] ?? 0) & 7;
}

export function parseParts({ head, replayId, body }: Parts): OpenedPacket {
  const opcode = head.readUInt8() >> 3;
  const parsed = parseBody(opcode, body);
  if (!parsed) return "malformed";
  const [count, seconds] = [replayId.readUInt32BE(), replayId.readUInt32BE(4)];
  return { opcode, keyId: keyIdOf(head), sessionId: head.subarray(1), ...parsed, replayId: { count, seconds } };
}

/** Gives each packet under one key a replay id of its own. */
export class PacketWriter {
  private sent: ReplayId = { seconds: Math.floor(Date.now() / 1000) >>> 0, count: 0 };

  write({ opcode, keyId, sessionId, acks, peerSessionId, message }: ControlPacket): Parts {
    const { seconds, count } = this.sent;
    this.sent = count < 0xffff_ffff ? { seconds, count: count + 1 } : { seconds: seconds + 1, count: 1 };
    return {
      head: Buffer.concat([bigEndian((opcode << 3) | keyId, 1), sessionId]),
      replayId: Buffer.concat([bigEndian(this.sent.count, 4), bigEndian(this.sent.seconds, 4)]),
      body: Buffer.concat([
        bigEndian(acks.length, 1),
        ...acks.map((id) => bigEndian(id, 4)),
        ...(acks.length > 0 && peerSessionId ? [peerSessionId] : []),
        ...(message ? [bigEndian(message.id, 4), message.payload] : []),
      ]),
    };
  }
}

/** Signs and checks one tunnel's control packets. */
export class TlsAuth {
  readonly digest: Profile["digest"];
  readonly staticKey: Buffer;
  readonly receivingKey: Buffer;
  private readonly sendingKey: Buffer;
  private readonly writer = new PacketWriter();

  constructor({ tlsAuthKey, digest, keyDirection }: Pick<Profile, "tlsAuthKey" | "digest" | "keyDirection">) {
    const staticKey = parseStaticKey(tlsAuthKey);
    if (!staticKey) throw new TypeError("a profile without a static key");
    // The static key is a cipher key and an HMAC key of 64 bytes each, for each direction.
    const keyOf = (direction: number): Buffer => staticKey.subarray(128 * direction + 64).subarray(0, macBytes[digest]);
    this.digest = digest;
    this.staticKey = staticKey;
    this.sendingKey = keyOf(keyDirection ?? 0);
    this.receivingKey = keyOf(keyDirection === 0 ? 1 : 0);
  }

  get overheadBytes(): number {
    return framingBytes + macBytes[this.digest];
  }

  seal(packet: ControlPacket): Buffer {
    const { head, replayId, body } = this.writer.write(packet);
    return Buffer.concat([head, this.mac(this.sendingKey, replayId, head, body), replayId, body]);
  }

  /** The data channel has checked it too, but that process is not trusted with the way to TLS. */
  open(bytes: Buffer): OpenedPacket {
    const macEnd = headBytes + macBytes[this.digest];
    if (bytes.length <= macEnd + replayIdBytes) return "tlsAuth";
    const head = bytes.subarray(0, headBytes);
    const [replayId, body] = [bytes.subarray(macEnd, macEnd + replayIdBytes), bytes.subarray(macEnd + replayIdBytes)];
    const mac = this.mac(this.receivingKey, replayId, head, body);
    return timingSafeEqual(mac, bytes.subarray(headBytes, macEnd)) ? parseParts({ head, replayId, body }) : "tlsAuth";
  }

  private mac(key: Buffer, ...parts: Buffer[]): Buffer {
    return createHmac(this.digest, key).update(Buffer.concat(parts)).digest();
  }
}
