// Dynamic tls-crypt: a session's renegotiations are encrypted and signed with keys from its first handshake.
//
//   on the wire   header | replay id | tag | body, encrypted with AES-256-CTR
//
// The tag is an HMAC-SHA256 of the header, the replay id and the clear body. Its first 16 bytes are the IV.
// packet.ts describes the parts.
import { createCipheriv, createHmac, timingSafeEqual } from "node:crypto";
import {
  framingBytes,
  headerBytes,
  PacketWriter,
  parseParts,
  replayIdBytes,
  type ControlPacket,
  type OpenedPacket,
  type PacketParts,
} from "./packet.ts";

const keyBytes = 32;
const tagBytes = 32;
const ivBytes = 16;

function tagOf(keys: Buffer, { header, replayId, body }: PacketParts): Buffer {
  return createHmac("sha256", keys.subarray(keyBytes)).update(header).update(replayId).update(body).digest();
}

/** In counter mode, this decrypts as well. */
function encrypt(keys: Buffer, tag: Buffer, bytes: Buffer): Buffer {
  const cipher = createCipheriv("aes-256-ctr", keys.subarray(0, keyBytes), tag.subarray(0, ivBytes));
  // `final` gives no bytes. It wipes OpenSSL's copy of the key, which would otherwise wait for the garbage collector.
  return Buffer.concat([cipher.update(bytes), cipher.final()]);
}

/** The server's end of dynamic tls-crypt. Our client does not offer the feature. */
export class TlsCrypt {
  readonly overheadBytes = framingBytes + tagBytes;
  /** The cipher key, and then the HMAC key. */
  readonly receivingKeys: Buffer;
  private readonly sendingKeys: Buffer;
  private readonly writer = new PacketWriter();

  /**
   * The keys are the XOR of `exported` and the tls-auth `staticKey`. Each of those has a cipher key and an HMAC key of
   * 64 bytes for each direction, the server's first. Wipes `exported`.
   */
  constructor(exported: Buffer, staticKey: Buffer) {
    for (const [index, byte] of exported.entries()) exported[index] = byte ^ staticKey.readUInt8(index);
    const keysAt = (start: number): Buffer =>
      Buffer.concat([start, start + 64].map((from) => exported.subarray(from, from + keyBytes)));
    this.sendingKeys = keysAt(0);
    this.receivingKeys = keysAt(128);
    exported.fill(0);
  }

  seal(packet: ControlPacket): Buffer {
    const parts = this.writer.write(packet);
    const tag = tagOf(this.sendingKeys, parts);
    return Buffer.concat([parts.header, parts.replayId, tag, encrypt(this.sendingKeys, tag, parts.body)]);
  }

  /** Decrypts a packet, checks its tag and parses it. The caller checks for replays. */
  open(bytes: Buffer): OpenedPacket {
    const tagStart = headerBytes + replayIdBytes;
    if (bytes.length <= tagStart + tagBytes) return "tlsAuth";
    const tag = bytes.subarray(tagStart, tagStart + tagBytes);
    const parts = {
      header: bytes.subarray(0, headerBytes),
      replayId: bytes.subarray(headerBytes, tagStart),
      body: encrypt(this.receivingKeys, tag, bytes.subarray(tagStart + tagBytes)),
    };
    return timingSafeEqual(tagOf(this.receivingKeys, parts), tag) ? parseParts(parts) : "tlsAuth";
  }

  wipe(): void {
    this.sendingKeys.fill(0);
    this.receivingKeys.fill(0);
  }
}
