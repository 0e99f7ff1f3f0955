// A site on the built-in engine, under a flood of recorded control packets.
import { randomBytes } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { mock } from "node:test";
import type { ExecutionContext } from "ava";
import type { Program } from "../../deploy/lab/program.ts";
import { untilPings } from "../../deploy/lab/traffic.ts";
import { until } from "../../deploy/lab/until.ts";
import { readOpenVpnProfile, type OpenVpnProfile } from "../../gateway/credentials/openvpn-profile.ts";
import type { Role } from "../../gateway/credentials/profile.ts";
import { opcodes, TlsAuth } from "../../gateway/engines/builtin/packet.ts";
import { facingStock, pathOf } from "./builtin.ts";

const yearMs = 365 * 86_400_000;

function profileOf(stringData: Record<string, string>): OpenVpnProfile {
  const { value, problems } = readOpenVpnProfile({ body: { stringData }, origin: { locate: () => "" } });
  if (!value) throw new Error(JSON.stringify(problems));
  return value;
}

/** What the peer sent in 600 earlier sessions. In half of them its clock was a year ahead of today's. */
function earlierSessions(peer: OpenVpnProfile, peerRole: Role): Buffer[] {
  const auths = [-yearMs, yearMs].map((offsetMs) => {
    const nowMs = Date.now();
    const clock = mock.method(Date, "now", () => nowMs + offsetMs);
    const auth = new TlsAuth(peer);
    clock.mock.restore();
    return auth;
  });
  return Array.from({ length: 600 }, (_, index) => {
    const auth = auths[index % 2];
    const ids = { sessionId: Buffer.concat([Buffer.from("old!"), randomBytes(4)]), peerSessionId: randomBytes(8) };
    const reset = { keyId: 0, message: { id: 0, payload: Buffer.alloc(0) } };
    return [
      peerRole === "Client"
        ? { ...reset, opcode: opcodes.clientReset, acks: [] }
        : { ...reset, opcode: opcodes.serverReset, acks: [0] },
      { opcode: opcodes.control, keyId: 0, acks: [0], message: { id: 1, payload: randomBytes(100) } },
      { opcode: opcodes.ack, keyId: 0, acks: [1, 0] },
    ].map((packet) => auth.seal({ ...ids, ...packet }));
  }).flat();
}

/** How often the replayer has sent all its recordings, and how many packets its other port has got. */
export function countsOf(replayer: Program): { rounds: number; answers: number } {
  return JSON.parse(replayer.stdout.match(/^{.*}$/gm).at(-1));
}

/** Our end connects to stock OpenVPN, and renews its keys twice, under a flood of replays. */
export async function renewsUnderReplays(
  t: ExecutionContext,
  role: Role,
): Promise<Awaited<ReturnType<typeof facingStock>> & { stock: Program }> {
  const peerRole = role === "Server" ? "Client" : "Server";
  const proxyFor = (files: Record<string, Record<string, string>>, folder: string): string[] => {
    const recordings = earlierSessions(profileOf(files[peerRole.toLowerCase()]), peerRole);
    writeFileSync(join(folder, "recordings"), recordings.map((packet) => packet.toString("hex")).join("\n"));
    return ["replayer.mjs", role, join(folder, "recordings")];
  };
  const lab = await facingStock(t, role, { proxyFor });
  const stock = await lab.startPeer("verb 3\nreneg-sec 2\n");
  await untilPings(lab.apps.client.host, lab.apps.server.address);
  await until("two renegotiations", () => stock.output.match(/Control Channel: TLS/g).length > 2);
  t.is(stock.output.match(/Peer Connection Initiated/g).length, 1);
  await until("the replays to be counted", async () => (await pathOf(lab.own)).refused.replayed > 5000);
  t.like((await pathOf(lab.own)).refused, { tlsAuth: 0, malformed: 0 }, "the recordings are authentic");
  return { ...lab, stock };
}
