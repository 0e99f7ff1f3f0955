import { createHmac, randomBytes } from "node:crypto";
import type { Binding } from "../../native/sockets/binding.ts";
import { dialTcp, exchangeUdp } from "../../native/sockets/dial.ts";
import type { Address } from "../../native/values/address.ts";
import { parseStaticKey } from "../credentials/key-material.ts";
import type { Profile } from "../credentials/profile.ts";
import type { Pairing } from "../slices/model.ts";
import { firstAnswer } from "./probing.ts";

export type Knock = "answered" | "refused" | "silent";

const P_CONTROL_HARD_RESET_CLIENT_V2 = 7;
const digestBytes: Record<Profile["digest"], number> = { SHA1: 20, SHA256: 32, SHA384: 48, SHA512: 64 };

/** A client's first packet. A server says nothing to one that is not signed with the pair's tls-auth key. */
function greeting({ tlsAuthKey, keyDirection, digest }: Profile): Buffer {
  // The static key is a cipher key and an HMAC key of 64 bytes each, for each direction.
  const start = (keyDirection ?? 0) * 128 + 64;
  const key = (parseStaticKey(tlsAuthKey) ?? Buffer.alloc(0)).subarray(start, start + digestBytes[digest]);
  const head = Buffer.concat([Buffer.from([P_CONTROL_HARD_RESET_CLIENT_V2 << 3]), randomBytes(8)]);
  const replay = Buffer.alloc(8);
  replay.writeUInt32BE(1);
  replay.writeUInt32BE(Math.floor(Date.now() / 1000), 4);
  // No acknowledgement, and message number 0.
  const body = Buffer.alloc(5);
  return Buffer.concat([head, createHmac(digest, key).update(replay).update(head).update(body).digest(), replay, body]);
}

/** Goes no further than the first answer, so that a session which runs is not replaced. */
export async function knock(binding: Binding, address: Address, port: number, pairing: Pairing): Promise<Knock> {
  const answer = await firstAnswer<object | "refused">((onAnswer) =>
    pairing.protocol === "tcp"
      ? dialTcp(binding, address, port, onAnswer)
      : exchangeUdp(binding, address, port, greeting(pairing.profile), onAnswer),
  );
  return answer === undefined ? "silent" : answer === "refused" ? answer : "answered";
}
