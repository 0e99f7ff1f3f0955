import { randomBytes } from "node:crypto";
import type { Address } from "../../native/net/address.ts";
import type { Binding } from "../../native/sockets/binding.ts";
import { dialTcp, exchangeUdp } from "../../native/sockets/dial.ts";
import type { OpenVpnProfile } from "../credentials/openvpn-profile.ts";
import { opcodes, sessionIdBytes, TlsAuth } from "../engines/builtin/packet.ts";
import type { Pairing } from "../slices/model.ts";
import { firstAnswer } from "./probing.ts";

/** `unrefused` is silence from a server that would not have answered anyway. */
export type ProbeResult = "answered" | "refused" | "silent" | "unrefused";

/** An OpenVPN client's first packet. A server ignores one that is not signed with the pair's tls-auth key. */
function clientReset(profile: OpenVpnProfile): Buffer {
  const reset = { opcode: opcodes.clientReset, acks: [], message: { id: 0, payload: Buffer.alloc(0) } };
  return new TlsAuth(profile).seal({ ...reset, keyId: 0, sessionId: randomBytes(sessionIdBytes) });
}

/**
 * Tests whether a server answers at this address and port: by a TCP connection, or by a first packet over UDP. It never
 * completes the handshake, which would replace a running session. WireGuard's first packet would already divert that
 * session, so it gets one byte, which only a closed port answers.
 */
export async function probeServer(
  binding: Binding,
  address: Address,
  port: number,
  pairing: Pairing,
): Promise<ProbeResult> {
  const { profile } = pairing;
  const isMute = profile.type === "Wireguard";
  const answer = await firstAnswer<object | "refused">((onAnswer) =>
    pairing.protocol === "tcp"
      ? dialTcp(binding, address, port, onAnswer)
      : exchangeUdp(binding, address, port, isMute ? Buffer.alloc(1) : clientReset(profile), onAnswer),
  );
  if (answer === undefined) return isMute ? "unrefused" : "silent";
  return answer === "refused" ? answer : "answered";
}
