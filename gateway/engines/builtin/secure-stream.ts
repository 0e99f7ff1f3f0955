// TLS over the reliable layer, with the checks that the stock engine's configuration asks for.
import { constants } from "node:crypto";
import { Duplex } from "node:stream";
import { connect, createServer, DEFAULT_CIPHERS, type SecureContextOptions, type TLSSocket } from "node:tls";
import { messageOf } from "../../../native/errors/failure.ts";
import type { TunnelSpec } from "../engine.ts";

const purposes = { Client: ["server", "1.3.6.1.5.5.7.3.1"], Server: ["client", "1.3.6.1.5.5.7.3.2"] } as const;
/** The key usage extension's id, in DER. Node shows only the extended one; OpenSSL has checked its bits if it is there. */
const keyUsageId = Buffer.from("0603551d0f", "hex");

export interface Party extends Pick<TunnelSpec, "role" | "profile" | "remote"> {
  /** Of the certificate that the peer began the session with. */
  fingerprint?: string;
}

export interface StreamHost {
  sendRecords(bytes: Buffer): void;
  /** The peer's certificate has passed every check. Nothing is read or written before. */
  onSecure(fingerprint: string): void;
  onData(bytes: Buffer): void;
  onFailure(reason: string, isCertificate: boolean): void;
}

function faultOf(socket: TLSSocket, { role, remote, fingerprint }: Party): string | undefined {
  if (!socket.authorized) return String(socket.authorizationError);
  const { subject, ext_key_usage: extended, raw, fingerprint256 } = socket.getPeerCertificate();
  const [purpose, purposeId] = purposes[role];
  if (subject.CN !== remote.gatewayName) return `it is not for ${remote.gatewayName}`;
  if (fingerprint && fingerprint !== fingerprint256) return "it has changed within the session";
  return raw.includes(keyUsageId) && extended?.includes(purposeId) ? undefined : `its key usage is not a ${purpose}'s`;
}

export class SecureStream {
  private readonly wire: Duplex;
  private socket: TLSSocket | undefined;
  private writing: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly party: Party,
    private readonly host: StreamHost,
  ) {
    this.wire = new Duplex({
      read: () => undefined,
      write: (bytes: Buffer, _, done) => {
        host.sendRecords(bytes);
        done();
      },
    });
    const { ca, certificate: cert, privateKey: key } = party.profile;
    const secureOptions = constants.SSL_OP_NO_TICKET | constants.SSL_OP_NO_RENEGOTIATION;
    // Data keys from an RSA key exchange would have no forward secrecy.
    const ciphers = `${DEFAULT_CIPHERS}:!kRSA`;
    const context: SecureContextOptions = { ca, cert, key, ciphers, minVersion: "TLSv1.2", secureOptions };
    // Node's own refusal would not say why. `admit` refuses in its place.
    const options = { ...context, rejectUnauthorized: false };
    try {
      if (party.role === "Server") {
        createServer({ ...options, requestCert: true }, (socket) => this.admit(socket))
          .on("tlsClientError", (error) => this.fail(error))
          .emit("connection", this.wire);
      } else {
        const socket: TLSSocket = connect({ ...options, socket: this.wire, checkServerIdentity: () => undefined }, () =>
          this.admit(socket),
        ).on("error", (error: Error) => this.fail(error));
      }
    } catch (error) {
      // OpenSSL refuses some keys that parse, such as short ones.
      queueMicrotask(() => this.fail(error));
    }
  }

  takeRecords(bytes: Buffer): void {
    this.wire.push(bytes);
  }

  /** Stock OpenVPN takes a record for one message, and Node would join writes that wait together. */
  write(bytes: Buffer): Promise<unknown> {
    return (this.writing = this.writing.then(
      () => new Promise((done) => (this.socket ? this.socket.write(bytes, done) : done(undefined))),
    ));
  }

  /** The key and the HMAC key of each direction, in 64 bytes each. The client's data keys come first. */
  exportKeys(purpose: "datakeys" | "dynamic-tls-crypt"): Buffer {
    if (!this.socket) throw new TypeError("keys are exported before the peer is verified");
    // Under TLS 1.2 an empty context is not the same as none, which Node's types leave no way to say.
    return this.socket.exportKeyingMaterial(256, `EXPORTER-OpenVPN-${purpose}`, undefined as unknown as Buffer);
  }

  close(): void {
    this.wire.destroy();
    this.socket?.destroy();
  }

  private admit(socket: TLSSocket): void {
    socket.on("error", (error: Error) => this.fail(error));
    if (this.wire.destroyed) return;
    const fault = faultOf(socket, this.party);
    if (fault) return this.host.onFailure(`the peer's certificate is refused: ${fault}`, true);
    this.socket = socket.on("data", (bytes: Buffer) => this.host.onData(bytes));
    this.host.onSecure(socket.getPeerCertificate().fingerprint256);
  }

  private fail(error: unknown): void {
    const reason = error instanceof Error && "reason" in error ? String(error.reason) : messageOf(error);
    if (!this.wire.destroyed) this.host.onFailure(`TLS failed: ${reason}`, false);
  }
}
