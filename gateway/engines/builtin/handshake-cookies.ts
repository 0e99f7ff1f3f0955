import { createHmac, randomBytes } from "node:crypto";
import { commands, type Endpoints } from "../../../native/channel/messages.ts";
import { opcodes, sessionIdBytes, type ControlPacket } from "./packet.ts";
import { Session, type SessionHost } from "./session.ts";

/** A cookie is valid in the time slot in which it was made, and in the next. */
const slotMs = 30_000;

/**
 * Answers a client's hard reset without keeping state, as TCP's SYN cookies and OpenVPN 2.6 do.
 *
 * An on-path attacker can replay a client's first packet from any address. So the server's session id is a cookie: an
 * HMAC of the client's session id, its address and the time. A session is created only when a client echoes the cookie.
 */
export class HandshakeCookies {
  private readonly secret = randomBytes(32);
  /** The time slot in which each cookie created its session. A cookie may create only one. */
  private readonly usedCookies = new Map<string, number>();

  constructor(private readonly host: SessionHost) {}

  /**
   * Handles an authentic packet that no session owns. Returns "answered" for a hard reset, a new session for a packet
   * that echoes a valid cookie, and otherwise undefined.
   */
  receive(
    { opcode, keyId, sessionId, peerSessionId }: ControlPacket,
    endpoints: Endpoints,
  ): Session | "answered" | undefined {
    if (keyId !== 0) return undefined;
    const slot = Math.floor(performance.now() / slotMs);
    const cookieFor = (someSlot: number): Buffer =>
      createHmac("sha256", this.secret)
        .update(`${sessionId.toString("hex")} ${endpoints.address} ${endpoints.port} ${someSlot}`)
        .digest()
        .subarray(0, sessionIdBytes);
    if (opcode === opcodes.clientReset) {
      const answer = { opcode: opcodes.serverReset, acks: [0], message: { id: 0, payload: Buffer.alloc(0) } };
      const packet = this.host.auth.seal({ ...answer, keyId, sessionId: cookieFor(slot), peerSessionId: sessionId });
      this.host.sendCommand(commands.sendControl(packet, endpoints));
      return "answered";
    }

    for (const [id, someSlot] of this.usedCookies) if (someSlot < slot - 1) this.usedCookies.delete(id);
    const ownId = [slot, slot - 1].map(cookieFor).find((id) => peerSessionId?.equals(id));
    if (!ownId || this.usedCookies.has(ownId.toString("hex"))) return undefined;
    this.usedCookies.set(ownId.toString("hex"), slot);
    return new Session(this.host, endpoints, ownId, Buffer.from(sessionId));
  }
}
