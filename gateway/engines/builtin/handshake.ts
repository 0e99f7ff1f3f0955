import type { DataKey } from "../../../native/channel/messages.ts";
import { readKeyExchange, writeKeyExchange } from "./key-exchange.ts";
import { opcodes, type ReliablePacket } from "./packet.ts";
import { Reliable } from "./reliable.ts";
import { TlsStream, type TlsOptions } from "./tls-stream.ts";
import type { NegotiatedOptions } from "./negotiation.ts";

const maxUnreadBytes = 16 * 1024;

export interface HandshakeHost {
  tls: TlsOptions;
  /** The most bytes of TLS records that one control packet carries. */
  payloadBytes: number;
  /** What a client says of itself. */
  peerInfo: string;
  send(packet: ReliablePacket): void;
  /** The peer's certificate is verified. Our key exchange is not sent yet, so the peer cannot use the new keys yet. */
  onSecure(fingerprint: string): void;
  /** The peer's key exchange message has arrived. */
  onKeyExchange(peerInfo: string): void;
  /** We have the peer's key exchange, and the peer has acknowledged all that we sent. */
  onComplete(): void;
  /** A control message such as PUSH_REPLY has arrived. */
  onText(text: string): void;
  onFailure(reason: string, isCertificateError?: boolean): void;
}

/**
 * The TLS session of one key id (`key_state` in OpenVPN). It goes through these steps:
 *
 * 1. Both ends send a reset: a hard reset for key id 0, and a soft reset for a renegotiation.
 * 2. The TLS handshake runs over the reliability layer.
 * 3. The client, and then the server, sends its key method 2 message.
 * 4. Either end may send control messages, which are text that ends with a NUL.
 */
export class Handshake {
  readonly reliable: Reliable;
  private stream: TlsStream | undefined;
  private stage: "opening" | "exchanged" | "complete" | "closed" = "opening";
  private unread: Buffer = Buffer.alloc(0);
  private pendingWrites = 0;
  private isKeyExported = false;

  constructor(
    readonly keyId: number,
    private readonly host: HandshakeHost,
  ) {
    // A server's data channel has exchanged the hard resets before this object exists. See control_filter.h.
    const skipsResets = keyId === 0 && host.tls.role === "Server";
    this.reliable = new Reliable(
      {
        send: (packet) => host.send(packet),
        deliver: (opcode, payload) => {
          if (opcode === opcodes.control) this.stream?.receiveRecords(payload);
          else this.startTls();
        },
        onDrained: () => this.checkComplete(),
      },
      skipsResets,
    );
    if (skipsResets) this.startTls();
    else this.reliable.push(keyId === 0 ? opcodes.clientReset : opcodes.softReset);
  }

  get hasPeerKeyExchange(): boolean {
    return this.stage === "exchanged" || this.stage === "complete";
  }

  /** Sends a control message. Resolves once the reliability layer has queued it. */
  sendText(text: string): Promise<void> {
    return this.write(Buffer.from(`${text}\0`));
  }

  /** Derives this key id's data channel keys. It may be called only once, and the caller must wipe the material. */
  exportDataKey({ cipher, peerId }: NegotiatedOptions): DataKey {
    // If a key were installed twice, its packet ids would start again and its nonces would repeat.
    if (!this.stream || this.isKeyExported) throw new TypeError("a data key is taken twice, or too soon");
    this.isKeyExported = true;
    const exported = this.stream.exportKeys("datakeys");
    // One direction's cipher key, and its implicit IV, which is the start of the unused HMAC key.
    const partsAt = (start: number): Buffer[] => [
      exported.subarray(start, start + 32),
      exported.subarray(start + 64, start + 72),
    ];
    const material = Buffer.concat((this.host.tls.role === "Client" ? [0, 128] : [128, 0]).flatMap(partsAt));
    exported.fill(0);
    return { id: this.keyId, peerId, cipher, material };
  }

  /** Derives the keys for dynamic tls-crypt. The caller must wipe them. */
  exportTlsCryptKeys(): Buffer {
    if (!this.stream) throw new TypeError("tls-crypt keys are taken too soon");
    return this.stream.exportKeys("dynamic-tls-crypt");
  }

  close(): void {
    this.stage = "closed";
    this.reliable.stop();
    this.stream?.close();
  }

  private startTls(): void {
    const { host } = this;
    this.stream ??= new TlsStream(host.tls, {
      sendRecords: (bytes) => {
        for (let start = 0; start < bytes.length; start += host.payloadBytes)
          this.reliable.push(opcodes.control, bytes.subarray(start, start + host.payloadBytes));
      },
      onSecure: (fingerprint) => {
        host.onSecure(fingerprint);
        if (host.tls.role === "Client") void this.write(writeKeyExchange("Client", host.peerInfo));
      },
      onData: (bytes) => this.read(bytes),
      onFailure: (reason, isCertificateError) => host.onFailure(reason, isCertificateError),
    });
  }

  private async write(bytes: Buffer): Promise<void> {
    this.pendingWrites++;
    await this.stream?.write(bytes);
    this.pendingWrites--;
    this.checkComplete();
  }

  private read(bytes: Buffer): void {
    this.unread = Buffer.concat([this.unread, bytes]);
    if (this.stage === "opening") this.readKeyExchange();
    while (this.hasPeerKeyExchange) {
      const end = this.unread.indexOf(0);
      if (end < 0) break;
      const text = this.unread.toString("utf8", 0, end);
      this.unread = this.unread.subarray(end + 1);
      this.host.onText(text);
    }
    if (this.unread.length > maxUnreadBytes) this.host.onFailure("the peer sent a control message that is too long");
  }

  private readKeyExchange(): void {
    const isServer = this.host.tls.role === "Server";
    const message = readKeyExchange(isServer ? "Client" : "Server", this.unread);
    if (message === "partial") return;
    if (message === "malformed") return this.host.onFailure("the peer does not use key method 2");
    this.stage = "exchanged";
    this.unread = message.rest;
    if (isServer) void this.write(writeKeyExchange("Server", ""));
    this.host.onKeyExchange(message.peerInfo);
    this.checkComplete();
  }

  private checkComplete(): void {
    if (this.stage !== "exchanged" || this.pendingWrites > 0 || !this.reliable.isDrained) return;
    this.stage = "complete";
    this.host.onComplete();
  }
}
