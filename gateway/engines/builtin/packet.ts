// The format of OpenVPN's control packets, and their authentication with tls-auth. Sizes are in bytes.
//
//   on the wire   header | HMAC | replay id | body
//   header        opcode and key id (1) | the sender's session id (8)
//   replay id     packet id (4) | timestamp (4)
//   body          ack count (1) | acked message ids (4 each) | the receiver's session id (8, only with acks)
//                 | message id (4) | payload. A P_ACK_V1 has neither of these two.
//
// The HMAC covers the replay id, the header and the body, in that order.
import { createHmac, timingSafeEqual } from "node:crypto";
import { bigEndian } from "../../../native/channel/messages.ts";
import { parseStaticKey } from "../../credentials/key-material.ts";
import type { OpenVpnProfile } from "../../credentials/openvpn-profile.ts";

/** P_CONTROL_SOFT_RESET_V1, P_CONTROL_V1, P_ACK_V1, and P_CONTROL_HARD_RESET_CLIENT_V2 and _SERVER_V2. */
export const opcodes = { softReset: 3, control: 4, ack: 5, clientReset: 7, serverReset: 8 } as const;
export const sessionIdBytes = 8;
export const headerBytes = 1 + sessionIdBytes;
export const replayIdBytes = 8;
/** The overhead of a packet with a message and four acks, not counting its HMAC. */
export const framingBytes = headerBytes + replayIdBytes + 1 + 4 * 4 + sessionIdBytes + 4;
const maxAcks = 8;
const macBytes = { SHA1: 20, SHA256: 32, SHA384: 48, SHA512: 64 } as const;

/** The fields of a control packet that the reliability layer uses. An ack packet has no message. */
export interface ReliablePacket {
  opcode: number;
  acks: number[];
  message?: { id: number; payload: Buffer };
}

export interface ControlPacket extends ReliablePacket {
  keyId: number;
  /** The sender's session id. */
  sessionId: Buffer;
  /** The receiver's session id. It is on the wire only if there are acks. */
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
  if (count > maxAcks || body.length < messageStart + (isAck ? 0 : 4)) return undefined;
  return {
    acks: Array.from({ length: count }, (_, index) => body.readUInt32BE(1 + 4 * index)),
    peerSessionId: count === 0 ? undefined : body.subarray(acksEnd, messageStart),
    message: isAck ? undefined : { id: body.readUInt32BE(messageStart), payload: body.subarray(messageStart + 4) },
  };
}

/** An authentic packet, or the reason why it is refused. */
export type OpenedPacket = (ControlPacket & { replayId: ReplayId }) | "tlsAuth" | "malformed";

/** A packet's three parts, in clear and without an HMAC. */
export interface PacketParts {
  header: Buffer;
  replayId: Buffer;
  body: Buffer;
}

export function keyIdOf(bytes: Buffer): number {
  return (bytes[0] ?? 0) & 7;
}

/** Parses a packet that has passed tls-auth or tls-crypt. */
export function parseParts({ header, replayId, body }: PacketParts): OpenedPacket {
  const opcode = header.readUInt8() >> 3;
  const parsed = parseBody(opcode, body);
  if (!parsed) return "malformed";
  const count = replayId.readUInt32BE();
  const seconds = replayId.readUInt32BE(4);
  return { opcode, keyId: keyIdOf(header), sessionId: header.subarray(1), ...parsed, replayId: { count, seconds } };
}

/** Encodes the packets that are sent under one key, each with a higher replay id than the one before. */
export class PacketWriter {
  private sent: ReplayId = { seconds: Math.floor(Date.now() / 1000) >>> 0, count: 0 };

  nextReplayId(): Buffer {
    const { seconds, count } = this.sent;
    this.sent = count < 0xffff_ffff ? { seconds, count: count + 1 } : { seconds: seconds + 1, count: 1 };
    return Buffer.concat([bigEndian(this.sent.count, 4), bigEndian(this.sent.seconds, 4)]);
  }

  write({ opcode, keyId, sessionId, acks, peerSessionId, message }: ControlPacket): PacketParts {
    return {
      header: Buffer.concat([bigEndian((opcode << 3) | keyId, 1), sessionId]),
      replayId: this.nextReplayId(),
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
  readonly digest: OpenVpnProfile["digest"];
  readonly staticKey: Buffer;
  readonly receivingKey: Buffer;
  readonly sendingKey: Buffer;
  private readonly writer = new PacketWriter();

  constructor({ tlsAuthKey, digest, keyDirection }: Pick<OpenVpnProfile, "tlsAuthKey" | "digest" | "keyDirection">) {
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

  /** Returns a replay id that is lower than that of every packet which is sealed later. */
  reserveReplayId(): Buffer {
    return this.writer.nextReplayId();
  }

  /** Encodes and signs a packet. */
  seal(packet: ControlPacket): Buffer {
    const { header, replayId, body } = this.writer.write(packet);
    return Buffer.concat([header, this.mac(this.sendingKey, replayId, header, body), replayId, body]);
  }

  /**
   * Checks the HMAC and parses the packet. The caller checks for replays.
   * The data channel has checked the HMAC too, but a compromised data channel must not be able to reach TLS.
   */
  open(bytes: Buffer): OpenedPacket {
    const macEnd = headerBytes + macBytes[this.digest];
    if (bytes.length <= macEnd + replayIdBytes) return "tlsAuth";
    const header = bytes.subarray(0, headerBytes);
    const replayId = bytes.subarray(macEnd, macEnd + replayIdBytes);
    const body = bytes.subarray(macEnd + replayIdBytes);
    const mac = this.mac(this.receivingKey, replayId, header, body);
    return timingSafeEqual(mac, bytes.subarray(headerBytes, macEnd))
      ? parseParts({ header, replayId, body })
      : "tlsAuth";
  }

  private mac(key: Buffer, ...parts: Buffer[]): Buffer {
    return createHmac(this.digest, key).update(Buffer.concat(parts)).digest();
  }
}
