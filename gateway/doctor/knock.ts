import { randomBytes } from "node:crypto";
import type { Address } from "../../native/net/address.ts";
import type { Binding } from "../../native/sockets/binding.ts";
import { dialTcp, exchangeUdp } from "../../native/sockets/dial.ts";
import type { Profile } from "../credentials/profile.ts";
import { opcodes, sessionIdBytes, TlsAuth } from "../engines/builtin/packet.ts";
import type { Pairing } from "../slices/model.ts";
import { firstAnswer } from "./probing.ts";

export type Knock = "answered" | "refused" | "silent";

/** A client's first packet. A server says nothing to one that is not signed with the pair's tls-auth key. */
function greeting(profile: Profile): Buffer {
  const reset = { opcode: opcodes.clientReset, acks: [], message: { id: 0, payload: Buffer.alloc(0) } };
  return new TlsAuth(profile).seal({ ...reset, keyId: 0, sessionId: randomBytes(sessionIdBytes) });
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
