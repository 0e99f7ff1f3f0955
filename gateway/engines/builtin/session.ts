import { setTimeout as sleep } from "node:timers/promises";
import { commands, type Endpoints } from "../../../native/channel/messages.ts";
import type { OpenVpnSpec } from "../engine.ts";
import { handshakePacketBytes } from "../protocol.ts";
import { DataKeys } from "./data-keys.ts";
import { Handshake } from "./handshake.ts";
import { opcodes, type ControlPacket, type ReliablePacket, type ReplayId, type TlsAuth } from "./packet.ts";
import { ControlReplayWindow } from "./replay.ts";
import {
  clientPeerInfo,
  negotiateWithClient,
  readPushReply,
  writePushReply,
  type NegotiatedOptions,
  type Unsupported,
} from "./negotiation.ts";
import { TlsCrypt } from "./tls-crypt.ts";

const ipAndUdpBytes = 28;
const handshakeMs = { first: 30_000, later: 60_000 } as const;
/**
 * Stock OpenVPN accepts packets under a new key only after our last ack has reached it. So we repeat that ack before we
 * send with the key. This must take under a second: by then the peer may renegotiate again and drop the previous key.
 */
const keySwitch = { repeats: 3, pauseMs: 150 } as const;
const maxPushedOptions = 1000;
const exitNotifyMs = 100;
/** Stock OpenVPN only logs the word after the comma. */
const restartAtOnce = "RESTART,listening";
const renegotiationWait = { polls: 300, pauseMs: 10 } as const;

export interface SessionEnd extends Partial<Unsupported> {
  /** Absent if the session ended normally. */
  error?: string;
  isCertificateError?: boolean;
  /** The server has ended the session, and says that it is listening again already. */
  isServerBack?: boolean;
}

export interface SessionHost {
  spec: OpenVpnSpec;
  auth: TlsAuth;
  /** The id of the data channel process. */
  instance: Buffer;
  /** Sends a command to the data channel. */
  sendCommand(command: Buffer): void;
  sendPacket(packet: Buffer, endpoints: Endpoints): void;
  debug(message: string): void;
  /** The session is about to install its first key. The data channel serves one session, so the previous one must end. */
  onEstablished(session: Session): void;
  onEnded(session: Session, ending: SessionEnd): void;
}

/** Key ids run from 0 to 7, and then from 1. */
const nextKeyId = (keyId: number): number => (keyId % 7) + 1;

/** One OpenVPN session, named by the two ends' session ids: its first handshake, and every renegotiation. */
export class Session {
  /** Set once the session is established. */
  negotiated: NegotiatedOptions | undefined;
  /** Protects renegotiations, if dynamic tls-crypt was negotiated. */
  crypt: TlsCrypt | undefined;
  private handshake: Handshake;
  private readonly keys: DataKeys;
  /** tls-auth and tls-crypt each count their own packets. */
  private readonly replays = { auth: new ControlReplayWindow(), crypt: new ControlReplayWindow() };
  private readonly pushed: string[] = [];
  private timer: NodeJS.Timeout | undefined;
  private fingerprint: string | undefined;
  private hasEnded = false;

  /** `ownId` and `peerId` are the session ids. A client learns `peerId` from the server's first answer. */
  constructor(
    private readonly host: SessionHost,
    public endpoints: Endpoints,
    private readonly ownId: Buffer,
    public peerId?: Buffer,
  ) {
    this.keys = new DataKeys((command) => host.sendCommand(command));
    this.handshake = this.startHandshake(0);
  }

  /** Returns whether an authentic packet belongs to this session. */
  owns({ opcode, sessionId, peerSessionId }: ControlPacket, from: Endpoints): boolean {
    // Only a data packet can make a client float. A control packet proves no more than possession of the tls-auth key.
    const isElsewhere = from.address !== this.endpoints.address || from.port !== this.endpoints.port;
    if (isElsewhere && this.host.spec.role === "Server") return false;
    if (peerSessionId?.equals(this.ownId) === false) return false;
    if (this.peerId) return this.peerId.equals(sessionId);
    return opcode === opcodes.serverReset && peerSessionId !== undefined;
  }

  /** Handles a packet that this session owns. Returns false if it is a replay. */
  receive(packet: ControlPacket & { replayId: ReplayId }): boolean {
    const replay = this.crypt && packet.keyId > 0 ? this.replays.crypt : this.replays.auth;
    if (!replay.accept(packet.replayId)) return false;
    this.peerId ??= Buffer.from(packet.sessionId);
    const startsNextKey = packet.opcode === opcodes.softReset && packet.keyId === nextKeyId(this.handshake.keyId);
    if (startsNextKey && this.negotiated && this.handshake.hasPeerKeyExchange) {
      // The peer starts another renegotiation, so it has completed the last one, even if an ack was lost.
      this.keys.useNewest();
      this.startRenegotiation();
    }
    if (packet.keyId === this.handshake.keyId) this.handshake.reliable.receive(packet);
    return true;
  }

  /** Starts a renegotiation to replace that key, unless it is already replaced or being replaced. */
  renegotiate(keyId: number): void {
    if (!this.hasEnded && keyId === this.keys.sendingId && keyId === this.handshake.keyId) this.startRenegotiation();
  }

  /** Waits up to 3 s for a running renegotiation, because no control message can be sent until it is done. */
  async finishRenegotiation(): Promise<void> {
    for (let polls = 0; polls < renegotiationWait.polls; polls++) {
      if (this.hasEnded || this.handshake.hasPeerKeyExchange) return;
      await sleep(renegotiationWait.pauseMs);
    }
  }

  /**
   * Sends the exit notification (`cc-exit`) once, without waiting for an ack, and ends the session.
   * `isListening`: a server can take a new session at once.
   */
  async notifyAndClose(isListening: boolean): Promise<void> {
    const restart = isListening ? restartAtOnce : "RESTART";
    if (this.negotiated && this.handshake.hasPeerKeyExchange) {
      await Promise.race([
        this.handshake.sendText(this.host.spec.role === "Client" ? "EXIT" : restart),
        sleep(exitNotifyMs),
      ]);
      if (!this.hasEnded) this.handshake.reliable.flush();
    }
    this.end({});
  }

  /** Ends the session without telling the peer, and deletes its keys. */
  end(ending: SessionEnd): void {
    if (this.hasEnded) return;
    this.hasEnded = true;
    clearTimeout(this.timer);
    this.handshake.close();
    this.keys.deleteAll();
    this.crypt?.wipe();
    this.host.onEnded(this, ending);
  }

  private startHandshake(keyId: number): Handshake {
    const { spec } = this.host;
    this.setTimer(keyId === 0 ? handshakeMs.first : handshakeMs.later, () =>
      this.end({ error: "the handshake timed out" }),
    );
    const handshake: Handshake = new Handshake(keyId, {
      tls: { ...spec, fingerprint: this.fingerprint },
      payloadBytes: handshakePacketBytes - ipAndUdpBytes - this.wrapperFor(keyId).overheadBytes,
      peerInfo: clientPeerInfo(this.host.instance),
      send: (packet) => this.send(keyId, packet),
      onSecure: (fingerprint) => {
        this.fingerprint = fingerprint;
        if (this.negotiated) this.keys.install(handshake.exportDataKey(this.negotiated));
      },
      onKeyExchange: (peerInfo) => {
        if (keyId === 0) this.negotiate(peerInfo);
      },
      onComplete: () => {
        if (this.negotiated) this.switchKeys(keyId === 0 ? 0 : keySwitch.repeats);
      },
      onText: (text) => this.handleText(text),
      onFailure: (error, isCertificateError) => this.end({ error, isCertificateError }),
    });
    return handshake;
  }

  private startRenegotiation(): void {
    this.handshake.close();
    this.handshake = this.startHandshake(nextKeyId(this.handshake.keyId));
  }

  private wrapperFor(keyId: number): TlsAuth | TlsCrypt {
    return (keyId > 0 ? this.crypt : undefined) ?? this.host.auth;
  }

  private send(keyId: number, packet: ReliablePacket): void {
    const bytes = this.wrapperFor(keyId).seal({ ...packet, keyId, sessionId: this.ownId, peerSessionId: this.peerId });
    this.host.sendPacket(bytes, this.endpoints);
  }

  /** After the first key exchange, a client asks for the server's options, and a server chooses and pushes them. */
  private negotiate(peerInfo: string): void {
    const { spec } = this.host;
    if (spec.role === "Client") {
      void this.handshake.sendText("PUSH_REQUEST");
      return;
    }
    const negotiated = negotiateWithClient(peerInfo);
    if ("unsupported" in negotiated) {
      // Without RESTART, the client would wait a minute for the push reply. The second lets the message arrive.
      void this.handshake.sendText("RESTART");
      return this.setTimer(1000, () => this.end(negotiated));
    }
    // The renegotiation timer starts only in `onComplete`. A renegotiation would stop the push reply's retransmission.
    this.establish(negotiated);
    void this.handshake.sendText(writePushReply(spec, negotiated, this.host.instance));
  }

  /** Handles a control message. Unknown ones are ignored. */
  private handleText(text: string): void {
    const [word, ...options] = text.split(",");
    if (word === "EXIT" || word === "RESTART" || word === "HALT")
      return this.end({ isServerBack: text === restartAtOnce });
    if (this.host.spec.role === "Server") return;
    if (word === "AUTH_FAILED") return this.end({ error: "the server refused us with AUTH_FAILED" });
    if (word !== "PUSH_REPLY" || this.negotiated) return;
    this.pushed.push(...options.slice(0, maxPushedOptions - this.pushed.length));
    // A long reply comes in parts, and all but the last have this option.
    if (options.includes("push-continuation 2")) return;
    // Log only the options' names, as a value may be a token.
    this.host.debug(`PUSH_REPLY has ${this.pushed.map((option) => option.split(" ", 1)).join()}`);
    const negotiated = readPushReply(this.pushed.splice(0));
    if ("unsupported" in negotiated) return this.end(negotiated);
    this.establish(negotiated);
    this.switchKeys(0);
  }

  /** Makes this the active session, and gives the data channel its peer and its first key. */
  private establish(negotiated: NegotiatedOptions): void {
    this.negotiated = negotiated;
    this.host.onEstablished(this);
    if (negotiated.usesTlsCrypt)
      this.crypt = new TlsCrypt(this.handshake.exportTlsCryptKeys(), this.host.auth.staticKey);
    this.host.sendCommand(commands.setTlsCryptKeys(this.crypt?.receivingKeys));
    this.host.sendCommand(commands.setPeer(this.endpoints, this.ownId));
    this.host.sendCommand(commands.setPeerInstance(negotiated.peerInstance));
    this.keys.install(this.handshake.exportDataKey(negotiated));
    this.keys.useNewest();
  }

  /** Repeats the last ack `repeats` times, then sends with the newest key and schedules its renegotiation. */
  private switchKeys(repeats: number): void {
    if (repeats > 0) {
      this.handshake.reliable.repeatAcks();
      return this.setTimer(keySwitch.pauseMs, () => this.switchKeys(repeats - 1));
    }
    const { keyId } = this.handshake;
    this.keys.useNewest();
    this.setTimer(this.host.spec.renegotiateSeconds * 1000, () => this.renegotiate(keyId));
  }

  /** Replaces the session's one timer. */
  private setTimer(delayMs: number, action: () => void): void {
    clearTimeout(this.timer);
    this.timer = setTimeout(action, delayMs);
  }
}
