import { randomBytes } from "node:crypto";
import type { Address } from "../../native/net/address.ts";
import type { Binding } from "../../native/sockets/binding.ts";
import { dialTcp, exchangeUdp } from "../../native/sockets/dial.ts";
import type { Profile } from "../credentials/profile.ts";
import { opcodes, sessionIdBytes, TlsAuth } from "../engines/builtin/packet.ts";
import type { Pairing } from "../slices/model.ts";
import { firstAnswer } from "./probing.ts";

export type ProbeResult = "answered" | "refused" | "silent";

/** An OpenVPN client's first packet. A server ignores one that is not signed with the pair's tls-auth key. */
function clientReset(profile: Profile): Buffer {
  const reset = { opcode: opcodes.clientReset, acks: [], message: { id: 0, payload: Buffer.alloc(0) } };
  return new TlsAuth(profile).seal({ ...reset, keyId: 0, sessionId: randomBytes(sessionIdBytes) });
}

/**
 * Tests whether an OpenVPN server answers at this address and port: by a TCP connection, or by a first packet over UDP.
 * It never completes the handshake, which would replace a running session.
 */
export async function probeServer(
  binding: Binding,
  address: Address,
  port: number,
  pairing: Pairing,
): Promise<ProbeResult> {
  const answer = await firstAnswer<object | "refused">((onAnswer) =>
    pairing.protocol === "tcp"
      ? dialTcp(binding, address, port, onAnswer)
      : exchangeUdp(binding, address, port, clientReset(pairing.profile), onAnswer),
  );
  if (answer === undefined) return "silent";
  return answer === "refused" ? answer : "answered";
}
