import { createHmac } from "node:crypto";
import { headerBytes, opcodes, replayIdBytes, type TlsAuth } from "../../../gateway/engines/builtin/packet.ts";
import type { Random } from "../../simulator/random.ts";

const edgeBytes = [0, 1, 2, 7, 8, 9, 12, 0x2c, 0x7f, 0x80, 0xff];

function noise(random: Random, length: number): Buffer {
  return Buffer.from(Array.from({ length }, () => random.below(256)));
}

/** Returns a copy with one change. Most changes are near the start, where the lengths and ids are. */
export function mutate(random: Random, bytes: Buffer): Buffer {
  const at = random.below(random.chance(0.7) ? Math.min(bytes.length, 32) : bytes.length);
  const [before, after] = [bytes.subarray(0, at), bytes.subarray(at + 1)];
  return Buffer.concat(
    random.pick([
      () => [before, Buffer.from([bytes[at] ^ (1 << random.below(8))]), after],
      () => [before, Buffer.from([random.pick(edgeBytes)]), after],
      () => [before, after],
      () => [before],
      () => [before, noise(random, random.spread(1, 1000)), after],
    ])(),
  );
}

/** Changes a packet's opcode, key id, replay id or body, and signs it again, as a holder of the tls-auth key can. */
export function forge(random: Random, packet: Buffer, { digest, sendingKey }: TlsAuth): Buffer {
  const macEnd = headerBytes + sendingKey.length;
  const header = Buffer.from(packet.subarray(0, headerBytes));
  const replayId = Buffer.from(packet.subarray(macEnd, macEnd + replayIdBytes));
  let body = packet.subarray(macEnd + replayIdBytes);
  if (random.chance(0.2)) header[0] = (random.pick(Object.values(opcodes)) << 3) | (header[0] & 7);
  if (random.chance(0.2)) header[0] = (header[0] & ~7) | random.pick([(header[0] + 1) & 7, random.below(8)]);
  if (random.chance(0.7)) body = mutate(random, body);
  // A higher id gets a recorded packet past the replay window.
  if (random.chance(0.6)) replayId.writeUInt32BE((replayId.readUInt32BE() + random.below(40)) >>> 0);
  if (random.chance(0.02)) replayId.fill(0xff);
  const mac = createHmac(digest, sendingKey).update(replayId).update(header).update(body).digest();
  return Buffer.concat([header, mac, replayId, body]);
}

const words = ["PUSH_REPLY", "PUSH_REPLY", "PUSH_REQUEST", "AUTH_FAILED", "RESTART", "EXIT", "HALT", "INFO", ""];
const options = [
  "cipher AES-128-GCM",
  "cipher none",
  "peer-id 16777215",
  "peer-id 16777216",
  "peer-id -1",
  "protocol-flags cc-exit tls-ekm",
  "push-continuation 2",
  "push-continuation 1",
  "x".repeat(9000),
  "",
];

/** Returns what a peer with a good certificate might send inside TLS, in the place of `honest`. */
export function hostileText(random: Random, honest: Buffer): Buffer {
  const message = [random.pick(words), ...Array.from({ length: random.below(6) }, () => random.pick(options))].join();
  const text = Buffer.from(random.chance(0.9) ? `${message}\0` : message);
  return Buffer.concat(
    random.pick([[mutate(random, honest)], [honest, text], [text, honest], [honest, honest], [text]]),
  );
}
