import { randomBytes } from "node:crypto";
import { commands, type ControlEvent, type Endpoints } from "../../../native/channel/messages.ts";
import type { Address } from "../../../native/net/address.ts";
import type { Refusal, OpenVpnSpec } from "../engine.ts";
import { dialling } from "../protocol.ts";
import { keyIdOf, sessionIdBytes, TlsAuth, type ControlPacket } from "./packet.ts";
import { Session, type SessionEnd, type SessionHost } from "./session.ts";

/** How many sessions may be in their first handshake at once. Starting one takes the tls-auth key. */
const maxPendingSessions = 4;
const cookieSecretBytes = 32;

export interface ControlHost extends Pick<SessionHost, "instance" | "sendCommand" | "sendPacket" | "debug"> {
  /** `active` has changed. */
  onChange(): void;
  onEnded(ending: SessionEnd): void;
  onRefused(refusal: Refusal): void;
}

/**
 * OpenVPN's control channel for one path in a data channel process: authenticates control packets, passes each to its session,
 * and as a client dials until a session is established. The process drops replays, and answers a client's first packet.
 *
 * The sessions end with that path. A new one starts its packet ids at 1, so it must never get an old key.
 */
export class ControlChannel {
  /** The session that carries traffic. */
  active: Session | undefined;
  private sessions: Session[] = [];
  private readonly sessionHost: SessionHost;
  private address: Address | undefined;
  private timer: NodeJS.Timeout | undefined;
  private dialledMs = 0;
  private isClosed = false;

  constructor(
    spec: OpenVpnSpec,
    private readonly host: ControlHost,
  ) {
    const auth = new TlsAuth(spec.profile);
    this.sessionHost = {
      spec,
      auth,
      instance: host.instance,
      sendCommand: (command) => host.sendCommand(command),
      sendPacket: (packet, endpoints) => host.sendPacket(packet, endpoints),
      debug: (message) => host.debug(message),
      onEstablished: (session) => this.onEstablished(session),
      onEnded: (session, ending) => this.onEnded(session, ending),
    };
    host.sendCommand(commands.setTlsAuthKey(auth.digest, auth.receivingKey));
    if (spec.role === "Server")
      host.sendCommand(commands.listen(randomBytes(cookieSecretBytes), auth.reserveReplayId(), auth.sendingKey));
  }

  /** True for a client whose server has answered its first packet. */
  get isAnswered(): boolean {
    return this.sessionHost.spec.role === "Client" && this.sessions[0]?.peerId !== undefined;
  }

  /** Ends every session, and starts a new one with this server from a new source port. */
  dial(address: Address): void {
    this.endAll();
    this.address = address;
    this.dialledMs = performance.now();
    const ownId = randomBytes(sessionIdBytes);
    this.host.sendCommand(commands.dial(ownId));
    const session = new Session(this.sessionHost, { address, port: this.sessionHost.spec.port }, ownId);
    this.sessions = [session];
    this.timer = setTimeout(() => {
      if (session.peerId === undefined) session.end({});
    }, dialling.timeoutSeconds * 1000);
  }

  /** Handles a control packet from the data channel. On a server, it may start a session. */
  receive({ packet: bytes, endpoints, isNewSession }: ControlEvent): void {
    if (this.isClosed) return;
    const crypt = keyIdOf(bytes) > 0 ? this.active?.crypt : undefined;
    const packet = (crypt ?? this.sessionHost.auth).open(bytes);
    if (typeof packet === "string") return this.host.onRefused(packet);
    if (isNewSession) this.accept(packet, endpoints);
    const session = this.sessions.find((candidate) => candidate.owns(packet, endpoints));
    // An authentic packet that belongs to no session is from one that has ended, so it counts as a replay.
    if (!session?.receive(packet)) this.host.onRefused("replayed");
  }

  /** Sends the peer an exit notification, and ends every session. `isListening`: a server can take a new one at once. */
  async notifyAndClose(isListening: boolean = false): Promise<void> {
    await this.active?.finishRenegotiation();
    this.isClosed = true;
    await this.active?.notifyAndClose(isListening);
    this.close();
  }

  close(): void {
    this.isClosed = true;
    this.endAll();
  }

  /** Starts a server's session. Our id for it is the cookie that the packet echoes. */
  private accept({ sessionId, peerSessionId }: ControlPacket, endpoints: Endpoints): void {
    if (!peerSessionId || this.sessionHost.spec.role !== "Server") return;
    // At the limit, the oldest pending session makes room.
    const pending = this.sessions.filter((other) => other !== this.active);
    pending.at(-maxPendingSessions)?.end({});
    this.sessions.push(new Session(this.sessionHost, endpoints, Buffer.from(peerSessionId), Buffer.from(sessionId)));
  }

  private endAll(): void {
    for (const session of this.sessions) session.end({});
    clearTimeout(this.timer);
  }

  private onEstablished(session: Session): void {
    const previous = this.active;
    this.active = session;
    previous?.end({});
    this.host.onChange();
  }

  private onEnded(session: Session, ending: SessionEnd): void {
    const { address } = this;
    this.sessions = this.sessions.filter((other) => other !== session);
    clearTimeout(this.timer);
    // A server that says so after every handshake must not keep the daemon busy.
    const pauseMs = ending.isServerBack && performance.now() - this.dialledMs > dialling.pauseMs ? 0 : dialling.pauseMs;
    if (address && !this.isClosed) this.timer = setTimeout(() => this.dial(address), pauseMs);
    this.host.onEnded(ending);
    if (session !== this.active) return;
    this.active = undefined;
    if (session.crypt) this.host.sendCommand(commands.setTlsCryptKeys(undefined));
    this.host.onChange();
  }
}
