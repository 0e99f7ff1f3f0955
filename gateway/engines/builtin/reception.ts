import { createHmac, randomBytes } from "node:crypto";
import { orders, type Ends } from "../../../native/channel/messages.ts";
import { opcodes, sessionIdBytes, type ControlPacket } from "./packet.ts";
import { Session, type SessionHost } from "./session.ts";

/** An answer holds for one to two of these. */
const slotMs = 30_000;

/**
 * A server's first answer. Anyone on the way can send a client's first packet again, from any address, so it is
 * answered without state: our session id follows from the client's and its address, and the client must say it back.
 */
export class Reception {
  private readonly secret = randomBytes(32);
  /** By our session id. */
  private readonly usedInSlot = new Map<string, number>();

  constructor(private readonly host: SessionHost) {}

  /** Takes a packet that no session owns. */
  take({ opcode, keyId, sessionId, peerSessionId }: ControlPacket, ends: Ends): Session | "answered" | undefined {
    if (keyId !== 0) return undefined;
    const slot = Math.floor(performance.now() / slotMs);
    const idIn = (when: number): Buffer =>
      createHmac("sha256", this.secret)
        .update(`${sessionId.toString("hex")} ${ends.address} ${ends.port} ${when}`)
        .digest()
        .subarray(0, sessionIdBytes);
    if (opcode === opcodes.clientReset) {
      const answer = { opcode: opcodes.serverReset, acks: [0], message: { id: 0, payload: Buffer.alloc(0) } };
      const packet = this.host.auth.seal({ ...answer, keyId, sessionId: idIn(slot), peerSessionId: sessionId });
      this.host.order(orders.control(packet, ends));
      return "answered";
    }

    for (const [id, when] of this.usedInSlot) if (when < slot - 1) this.usedInSlot.delete(id);
    const ownId = [slot, slot - 1].map(idIn).find((id) => peerSessionId?.equals(id));
    if (!ownId || this.usedInSlot.has(ownId.toString("hex"))) return undefined;
    this.usedInSlot.set(ownId.toString("hex"), slot);
    return new Session(this.host, ends, ownId, Buffer.from(sessionId));
  }
}
