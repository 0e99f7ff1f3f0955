import { setTimeout as sleep } from "node:timers/promises";
import { orders, type Ends } from "../../../native/channel/messages.ts";
import type { TunnelSpec } from "../engine.ts";
import { handshakePacketBytes } from "../protocol.ts";
import { DataKeys } from "./data-keys.ts";
import { Handshake } from "./handshake.ts";
import { opcodes, type ControlPacket, type Parcel, type ReplayId, type TlsAuth } from "./packet.ts";
import { ControlReplay } from "./replay.ts";
import { answerOffer, readPushReply, writePushReply, type Terms, type Unsupported } from "./terms.ts";
import { TlsCrypt } from "./tls-crypt.ts";

const ipAndUdpBytes = 28;
const handshakeMs = { first: 30_000, later: 60_000 } as const;
/**
 * Stock OpenVPN takes packets under a new key only once our last ack has reached it, so that is repeated first. All of
 * it fits in the second after which a peer may start the next renegotiation and drop the key before.
 */
const switching = { repeats: 3, pauseMs: 150 } as const;
const mostPushedOptions = 1000;
const farewellMs = 100;
const finishing = { polls: 300, pauseMs: 10 } as const;

export interface Ending extends Partial<Unsupported> {
  /** Absent if the peer left in good order. */
  trouble?: string;
  isCertificate?: boolean;
}

export interface SessionHost {
  spec: TunnelSpec;
  auth: TlsAuth;
  order(order: Buffer): void;
  debug(message: string): void;
  /** It is about to hand the data channel its first key, so any other session must end now. */
  onEstablished(session: Session): void;
  onEnded(session: Session, ending: Ending): void;
}

/** Key ids run from 0 to 7, and then from 1. */
const following = (keyId: number): number => (keyId % 7) + 1;

/** One connection with the peer, from its first handshake through every renegotiation. */
export class Session {
  /** Set once it carries traffic. */
  terms: Terms | undefined;
  /** For renegotiations, if the terms say so. */
  crypt: TlsCrypt | undefined;
  private handshake: Handshake;
  private readonly keys: DataKeys;
  /** tls-auth and tls-crypt each count their own packets. */
  private readonly replays = { auth: new ControlReplay(), crypt: new ControlReplay() };
  private readonly pushed: string[] = [];
  private timer: NodeJS.Timeout | undefined;
  private fingerprint: string | undefined;
  private isOver = false;

  /** A client learns `peerId` from the server's first answer. */
  constructor(
    private readonly host: SessionHost,
    public ends: Ends,
    private readonly ownId: Buffer,
    public peerId?: Buffer,
  ) {
    this.keys = new DataKeys((order) => host.order(order));
    this.handshake = this.begin(0);
  }

  owns({ opcode, sessionId, peerSessionId }: ControlPacket, from: Ends): boolean {
    // A client is followed by its data packets, which take more than the tls-auth key to make.
    const isElsewhere = from.address !== this.ends.address || from.port !== this.ends.port;
    if (isElsewhere && this.host.spec.role === "Server") return false;
    if (peerSessionId?.equals(this.ownId) === false) return false;
    return this.peerId?.equals(sessionId) ?? (opcode === opcodes.serverReset && peerSessionId !== undefined);
  }

  /** Takes a packet that it owns. False if that is a replay. */
  take(packet: ControlPacket & { replayId: ReplayId }): boolean {
    const replay = this.crypt && packet.keyId > 0 ? this.replays.crypt : this.replays.auth;
    if (!replay.admit(packet.replayId)) return false;
    this.peerId ??= Buffer.from(packet.sessionId);
    const isNext = packet.opcode === opcodes.softReset && packet.keyId === following(this.handshake.keyId);
    if (isNext && this.terms && this.handshake.isExchanged) {
      // The peer has gone on, so it has the last key, whichever ack was lost.
      this.keys.useNewest();
      this.beginNext();
    }
    if (packet.keyId === this.handshake.keyId) this.handshake.reliable.take(packet);
    return true;
  }

  /** Replaces that key, unless that is done or under way. */
  renegotiate(keyId: number): void {
    if (!this.isOver && keyId === this.keys.sendingId && keyId === this.handshake.keyId) this.beginNext();
  }

  /** Gives a renegotiation that is under way 3 s to finish, as nothing can be said to the peer until it has. */
  async finishRenegotiation(): Promise<void> {
    for (let polls = 0; polls < finishing.polls && !this.isOver && !this.handshake.isExchanged; polls++)
      await sleep(finishing.pauseMs);
  }

  /** Tells the peer, once, and ends. */
  async leave(): Promise<void> {
    if (this.terms && this.handshake.isExchanged) {
      await Promise.race([
        this.handshake.say(this.host.spec.role === "Client" ? "EXIT" : "RESTART"),
        sleep(farewellMs),
      ]);
      if (!this.isOver) this.handshake.reliable.flush();
    }
    this.end({});
  }

  end(ending: Ending): void {
    if (this.isOver) return;
    this.isOver = true;
    clearTimeout(this.timer);
    this.handshake.close();
    this.keys.forgetAll();
    this.crypt?.wipe();
    this.host.onEnded(this, ending);
  }

  private begin(keyId: number): Handshake {
    const { spec } = this.host;
    this.after(keyId === 0 ? handshakeMs.first : handshakeMs.later, () =>
      this.end({ trouble: "the handshake timed out" }),
    );
    const handshake: Handshake = new Handshake(keyId, {
      party: { ...spec, fingerprint: this.fingerprint },
      payloadBytes: handshakePacketBytes - ipAndUdpBytes - this.wrapOf(keyId).overheadBytes,
      send: (parcel) => this.send(keyId, parcel),
      onSecure: (fingerprint) => {
        this.fingerprint = fingerprint;
        if (this.terms) this.keys.install(handshake.takeKey(this.terms));
      },
      onExchanged: (peerInfo) => keyId === 0 && this.negotiate(peerInfo),
      onSettled: () => this.terms && this.switchKeys(keyId === 0 ? 0 : switching.repeats),
      onText: (text) => this.hear(text),
      onFailure: (trouble, isCertificate) => this.end({ trouble, isCertificate }),
    });
    return handshake;
  }

  private beginNext(): void {
    this.handshake.close();
    this.handshake = this.begin(following(this.handshake.keyId));
  }

  private wrapOf(keyId: number): TlsAuth | TlsCrypt {
    return (keyId > 0 ? this.crypt : undefined) ?? this.host.auth;
  }

  private send(keyId: number, parcel: Parcel): void {
    const packet = this.wrapOf(keyId).seal({ ...parcel, keyId, sessionId: this.ownId, peerSessionId: this.peerId });
    this.host.order(orders.control(packet, this.ends));
  }

  private negotiate(peerInfo: string): void {
    const { spec } = this.host;
    if (spec.role === "Client") return void this.handshake.say("PUSH_REQUEST");
    const terms = answerOffer(peerInfo);
    if ("unsupported" in terms) {
      // It would otherwise wait a minute for the push reply. The pause is for this to arrive.
      void this.handshake.say("RESTART");
      return this.after(1000, () => this.end(terms));
    }
    // No renegotiation is set until this has arrived, as that would stop it being sent again.
    this.establish(terms);
    void this.handshake.say(writePushReply(spec, terms));
  }

  private hear(text: string): void {
    const [word, ...options] = text.split(",");
    if (word === "EXIT" || word === "RESTART" || word === "HALT") return this.end({});
    if (this.host.spec.role === "Server") return;
    if (word === "AUTH_FAILED") return this.end({ trouble: "the server refused us with AUTH_FAILED" });
    if (word !== "PUSH_REPLY" || this.terms) return;
    this.pushed.push(...options.slice(0, mostPushedOptions - this.pushed.length));
    if (options.includes("push-continuation 2")) return;
    // Only the names, as a value may be a token.
    this.host.debug(`PUSH_REPLY has ${this.pushed.map((option) => option.split(" ", 1)).join()}`);
    const terms = readPushReply(this.pushed.splice(0));
    if ("unsupported" in terms) return this.end(terms);
    this.establish(terms);
    this.switchKeys(0);
  }

  private establish(terms: Terms): void {
    this.terms = terms;
    this.host.onEstablished(this);
    if (terms.usesTlsCrypt) this.crypt = new TlsCrypt(this.handshake.exportTlsCryptKeys(), this.host.auth.staticKey);
    this.host.order(orders.cryptKeys(this.crypt?.receivingKeys));
    this.host.order(orders.peer(this.ends));
    this.keys.install(this.handshake.takeKey(terms));
    this.keys.useNewest();
  }

  private switchKeys(repeats: number): void {
    if (repeats > 0) {
      this.handshake.reliable.repeatAcks();
      return this.after(switching.pauseMs, () => this.switchKeys(repeats - 1));
    }
    const { keyId } = this.handshake;
    this.keys.useNewest();
    this.after(this.host.spec.renegotiateSeconds * 1000, () => this.renegotiate(keyId));
  }

  /** A session waits for one thing at a time. */
  private after(delayMs: number, action: () => void): void {
    clearTimeout(this.timer);
    this.timer = setTimeout(action, delayMs);
  }
}
