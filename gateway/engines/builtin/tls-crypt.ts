// Dynamic tls-crypt: a session's renegotiations are encrypted and signed with keys from its first handshake.
// A packet is an opcode and key id, a session id, a replay id, an HMAC of the clear text, and the rest in AES-256-CTR.
import { createCipheriv, createHmac, timingSafeEqual } from "node:crypto";
import {
  framingBytes,
  headBytes,
  PacketWriter,
  parseParts,
  replayIdBytes,
  type ControlPacket,
  type OpenedPacket,
  type Parts,
} from "./packet.ts";

const [keyBytes, tagBytes, ivBytes] = [32, 32, 16];

function tagOf(keys: Buffer, { head, replayId, body }: Parts): Buffer {
  return createHmac("sha256", keys.subarray(keyBytes)).update(head).update(replayId).update(body).digest();
}

/** In counter mode, this decrypts as well. */
function encrypt(keys: Buffer, tag: Buffer, bytes: Buffer): Buffer {
  return createCipheriv("aes-256-ctr", keys.subarray(0, keyBytes), tag.subarray(0, ivBytes)).update(bytes);
}

/** A server's end. Our client does not offer it. */
export class TlsCrypt {
  readonly overheadBytes = framingBytes + tagBytes;
  /** The cipher key, and then the HMAC key. */
  readonly receivingKeys: Buffer;
  private readonly sendingKeys: Buffer;
  private readonly writer = new PacketWriter();

  /** Both have a cipher key and an HMAC key of 64 bytes for each direction, the server's first. Wipes `exported`. */
  constructor(exported: Buffer, staticKey: Buffer) {
    for (const [place, byte] of exported.entries()) exported[place] = byte ^ staticKey.readUInt8(place);
    const keysAt = (start: number): Buffer =>
      Buffer.concat([start, start + 64].map((from) => exported.subarray(from, from + keyBytes)));
    [this.sendingKeys, this.receivingKeys] = [keysAt(0), keysAt(128)];
    exported.fill(0);
  }

  seal(packet: ControlPacket): Buffer {
    const parts = this.writer.write(packet);
    const tag = tagOf(this.sendingKeys, parts);
    return Buffer.concat([parts.head, parts.replayId, tag, encrypt(this.sendingKeys, tag, parts.body)]);
  }

  open(bytes: Buffer): OpenedPacket {
    const tagStart = headBytes + replayIdBytes;
    if (bytes.length <= tagStart + tagBytes) return "tlsAuth";
    const tag = bytes.subarray(tagStart, tagStart + tagBytes);
    const parts = {
      head: bytes.subarray(0, headBytes),
      replayId: bytes.subarray(headBytes, tagStart),
      body: encrypt(this.receivingKeys, tag, bytes.subarray(tagStart + tagBytes)),
    };
    return timingSafeEqual(tagOf(this.receivingKeys, parts), tag) ? parseParts(parts) : "tlsAuth";
  }

  wipe(): void {
    this.sendingKeys.fill(0);
    this.receivingKeys.fill(0);
  }
}
