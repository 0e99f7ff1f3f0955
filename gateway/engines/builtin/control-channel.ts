import { randomBytes } from "node:crypto";
import { orders, type Ends } from "../../../native/channel/messages.ts";
import type { Address } from "../../../native/net/address.ts";
import type { Refusal, TunnelSpec } from "../engine.ts";
import { dialling } from "../protocol.ts";
import { keyIdOf, sessionIdBytes, TlsAuth } from "./packet.ts";
import { Reception } from "./reception.ts";
import { Session, type Ending, type SessionHost } from "./session.ts";

/** Beside the one that carries traffic. Only a holder of the tls-auth key can start one. */
const mostHandshakes = 4;

export interface ControlHost extends Pick<SessionHost, "order" | "debug"> {
  onChange(): void;
  onEnded(ending: Ending): void;
  onRefused(refusal: Refusal): void;
}

/** The sessions of one run of the data channel. They end with it, so a new run is never handed an old key. */
export class ControlChannel {
  /** The one that carries traffic. */
  active: Session | undefined;
  private sessions: Session[] = [];
  private readonly parts: SessionHost;
  private readonly reception: Reception | undefined;
  private address: Address | undefined;
  private timer: NodeJS.Timeout | undefined;
  private isClosed = false;

  constructor(
    spec: TunnelSpec,
    private readonly host: ControlHost,
  ) {
    const auth = new TlsAuth(spec.profile);
    this.parts = {
      spec,
      auth,
      order: (order) => host.order(order),
      debug: (message) => host.debug(message),
      onEstablished: (session) => this.onEstablished(session),
      onEnded: (session, ending) => this.onEnded(session, ending),
    };
    this.reception = spec.role === "Server" ? new Reception(this.parts) : undefined;
    host.order(orders.authKey(auth.digest, auth.receivingKey));
  }

  /** A client's handshake is under way. */
  get isAnswered(): boolean {
    return !this.reception && this.sessions[0]?.peerId !== undefined;
  }

  dial(address: Address): void {
    this.endAll();
    this.address = address;
    this.host.order(orders.newPort());
    const session = new Session(this.parts, { address, port: this.parts.spec.port }, randomBytes(sessionIdBytes));
    this.sessions = [session];
    this.timer = setTimeout(() => session.peerId ?? session.end({}), dialling.timeoutSeconds * 1000);
  }

  take(bytes: Buffer, ends: Ends): void {
    if (this.isClosed) return;
    const crypt = keyIdOf(bytes) > 0 ? this.active?.crypt : undefined;
    const packet = (crypt ?? this.parts.auth).open(bytes);
    if (typeof packet === "string") return this.host.onRefused(packet);
    const session = this.sessions.find((one) => one.owns(packet, ends)) ?? this.reception?.take(packet, ends);
    if (session === "answered") return;
    if (session && !this.sessions.includes(session)) {
      this.sessions
        .filter((other) => other !== this.active)
        .at(-mostHandshakes)
        ?.end({});
      this.sessions.push(session);
    }
    // It is signed, so if it is of no session it is of one that is over.
    if (!session?.take(packet)) this.host.onRefused("replayed");
  }

  /** Tells the peer. */
  async leave(): Promise<void> {
    await this.active?.finishRenegotiation();
    this.isClosed = true;
    await this.active?.leave();
    this.close();
  }

  close(): void {
    this.isClosed = true;
    this.endAll();
  }

  private endAll(): void {
    for (const session of this.sessions) session.end({});
    clearTimeout(this.timer);
  }

  private onEstablished(session: Session): void {
    const former = this.active;
    this.active = session;
    former?.end({});
    this.host.onChange();
  }

  private onEnded(session: Session, ending: Ending): void {
    const { address } = this;
    this.sessions = this.sessions.filter((other) => other !== session);
    clearTimeout(this.timer);
    if (address && !this.isClosed) this.timer = setTimeout(() => this.dial(address), dialling.pauseMs);
    this.host.onEnded(ending);
    if (session !== this.active) return;
    this.active = undefined;
    if (session.crypt) this.host.order(orders.cryptKeys(undefined));
    this.host.onChange();
  }
}
