import type { DataKey } from "../../../native/channel/messages.ts";
import { readKeyExchange, writeKeyExchange } from "./key-exchange.ts";
import { opcodes, type Parcel } from "./packet.ts";
import { Reliable } from "./reliable.ts";
import { SecureStream, type Party } from "./secure-stream.ts";
import { clientOffer, type Terms } from "./terms.ts";

const mostUnreadBytes = 16 * 1024;

export interface HandshakeHost {
  party: Party;
  /** The most TLS that one packet carries. */
  payloadBytes: number;
  send(parcel: Parcel): void;
  /** The peer is verified, and has not yet been given what it needs to use the new keys. */
  onSecure(fingerprint: string): void;
  onExchanged(peerInfo: string): void;
  /** Both key exchanges have arrived. */
  onSettled(): void;
  onText(text: string): void;
  onFailure(reason: string, isCertificate?: boolean): void;
}

/** One key id's TLS session: its resets, its key exchange, and the text messages that follow. */
export class Handshake {
  readonly reliable: Reliable;
  private stream: SecureStream | undefined;
  private stage: "opening" | "exchanged" | "settled" | "closed" = "opening";
  private unread: Buffer = Buffer.alloc(0);
  private unwritten = 0;
  private isKeyTaken = false;

  constructor(
    readonly keyId: number,
    private readonly host: HandshakeHost,
  ) {
    const afterResets = keyId === 0 && host.party.role === "Server";
    this.reliable = new Reliable(
      {
        send: (parcel) => host.send(parcel),
        deliver: (opcode, payload) =>
          opcode === opcodes.control ? this.stream?.takeRecords(payload) : this.startTls(),
        onDrained: () => this.settle(),
      },
      afterResets,
    );
    if (afterResets) this.startTls();
    else this.reliable.push(keyId === 0 ? opcodes.clientReset : opcodes.softReset);
  }

  get isExchanged(): boolean {
    return this.stage === "exchanged" || this.stage === "settled";
  }

  /** Resolves once it is with the reliable layer. */
  say(text: string): Promise<void> {
    return this.write(Buffer.from(`${text}\0`));
  }

  /** The caller wipes the material. */
  takeKey({ cipher, peerId }: Terms): DataKey {
    // Installed again, its packet ids would start over, and with them its nonces.
    if (!this.stream || this.isKeyTaken) throw new TypeError("a data key is taken twice, or too soon");
    this.isKeyTaken = true;
    const exported = this.stream.exportKeys("datakeys");
    const partsAt = (start: number): Buffer[] => [
      exported.subarray(start, start + 32),
      exported.subarray(start + 64, start + 72),
    ];
    const material = Buffer.concat((this.host.party.role === "Client" ? [0, 128] : [128, 0]).flatMap(partsAt));
    exported.fill(0);
    return { id: this.keyId, peerId, cipher, material };
  }

  /** The caller wipes them. */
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
    this.stream ??= new SecureStream(host.party, {
      sendRecords: (bytes) => {
        for (let start = 0; start < bytes.length; start += host.payloadBytes)
          this.reliable.push(opcodes.control, bytes.subarray(start, start + host.payloadBytes));
      },
      onSecure: (fingerprint) => {
        host.onSecure(fingerprint);
        if (host.party.role === "Client") void this.write(writeKeyExchange("Client", clientOffer));
      },
      onData: (bytes) => this.read(bytes),
      onFailure: (reason, isCertificate) => host.onFailure(reason, isCertificate),
    });
  }

  private async write(bytes: Buffer): Promise<void> {
    this.unwritten++;
    await this.stream?.write(bytes);
    this.unwritten--;
    this.settle();
  }

  private read(bytes: Buffer): void {
    this.unread = Buffer.concat([this.unread, bytes]);
    if (this.stage === "opening") this.readKeyExchange();
    for (let end; this.isExchanged && (end = this.unread.indexOf(0)) >= 0;) {
      const text = this.unread.toString("utf8", 0, end);
      this.unread = this.unread.subarray(end + 1);
      this.host.onText(text);
    }
    if (this.unread.length > mostUnreadBytes) this.host.onFailure("the peer sent a control message that is too long");
  }

  private readKeyExchange(): void {
    const isServer = this.host.party.role === "Server";
    const message = readKeyExchange(isServer ? "Client" : "Server", this.unread);
    if (message === "partial") return;
    if (message === "malformed") return this.host.onFailure("the peer does not use key method 2");
    [this.stage, this.unread] = ["exchanged", message.rest];
    if (isServer) void this.write(writeKeyExchange("Server", ""));
    this.host.onExchanged(message.peerInfo);
    this.settle();
  }

  private settle(): void {
    if (this.stage !== "exchanged" || this.unwritten > 0 || !this.reliable.isDrained) return;
    this.stage = "settled";
    this.host.onSettled();
  }
}
