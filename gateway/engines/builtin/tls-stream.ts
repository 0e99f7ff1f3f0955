// TLS over the reliability layer. The peer's certificate gets the checks of `remote-cert-tls` and `verify-x509-name`.
import { constants } from "node:crypto";
import { Duplex } from "node:stream";
import { connect, createServer, DEFAULT_CIPHERS, type SecureContextOptions, type TLSSocket } from "node:tls";
import { messageOf } from "../../../native/errors/failure.ts";
import { keyUsagesOf, type KeyUsage } from "../../credentials/key-usage.ts";
import type { Role } from "../../credentials/profile.ts";
import type { OpenVpnSpec } from "../engine.ts";

/**
 * By our role: the extended key usage that the peer's certificate must have (RFC 5280, section 4.2.1.12), and the key
 * usages that go with it, of which it needs one. OpenSSL checks the same, but accepts a certificate that lacks them.
 */
const peerPurposes: Record<Role, { name: string; id: string; usages: KeyUsage[] }> = {
  Client: { name: "server", id: "1.3.6.1.5.5.7.3.1", usages: ["digitalSignature", "keyEncipherment", "keyAgreement"] },
  Server: { name: "client", id: "1.3.6.1.5.5.7.3.2", usages: ["digitalSignature", "keyAgreement"] },
};

export interface TlsOptions extends Pick<OpenVpnSpec, "role" | "profile" | "remote"> {
  /** In a renegotiation: the fingerprint of the certificate that the peer started the session with. It must not change. */
  fingerprint?: string;
}

export interface TlsStreamHost {
  sendRecords(bytes: Buffer): void;
  /** The peer's certificate has passed every check. Nothing is read or written before. */
  onSecure(fingerprint: string): void;
  onData(bytes: Buffer): void;
  onFailure(reason: string, isCertificateError: boolean): void;
}

/** Returns why the peer's certificate is refused, or undefined if it is accepted. */
function certificateError(socket: TLSSocket, { role, remote, fingerprint }: TlsOptions): string | undefined {
  if (!socket.authorized) return String(socket.authorizationError);
  const { subject, ext_key_usage: extended, raw, fingerprint256 } = socket.getPeerCertificate();
  const purpose = peerPurposes[role];
  if (subject.CN !== remote.gatewayName) return `it is not for ${remote.gatewayName}`;
  if (fingerprint && fingerprint !== fingerprint256) return "it has changed within the session";
  const isFit = extended?.includes(purpose.id) && keyUsagesOf(raw).some((usage) => purpose.usages.includes(usage));
  return isFit ? undefined : `its key usage is not a ${purpose.name}'s`;
}

/** One TLS connection, whose records are carried by the host and not by a socket. Both ends present a certificate. */
export class TlsStream {
  private readonly transport: Duplex;
  private socket: TLSSocket | undefined;
  private writing: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly tls: TlsOptions,
    private readonly host: TlsStreamHost,
  ) {
    this.transport = new Duplex({
      read: () => undefined,
      write: (bytes: Buffer, _, done) => {
        host.sendRecords(bytes);
        done();
      },
    });
    const { ca, certificate: cert, privateKey: key } = tls.profile;
    const secureOptions = constants.SSL_OP_NO_TICKET | constants.SSL_OP_NO_RENEGOTIATION;
    // Data keys from an RSA key exchange would have no forward secrecy.
    const ciphers = `${DEFAULT_CIPHERS}:!kRSA`;
    const context: SecureContextOptions = { ca, cert, key, ciphers, minVersion: "TLSv1.2", secureOptions };
    // Node would reject a certificate without giving the reason. `verifyPeer` rejects it instead, before any data passes.
    const options = { ...context, rejectUnauthorized: false };
    try {
      if (tls.role === "Server") {
        createServer({ ...options, requestCert: true }, (socket) => this.verifyPeer(socket))
          .on("tlsClientError", (error) => this.fail(error))
          .emit("connection", this.transport);
      } else {
        const socket: TLSSocket = connect(
          { ...options, socket: this.transport, checkServerIdentity: () => undefined },
          () => this.verifyPeer(socket),
        ).on("error", (error: Error) => this.fail(error));
      }
    } catch (error) {
      // OpenSSL refuses some keys that parse, such as short ones.
      queueMicrotask(() => this.fail(error));
    }
  }

  receiveRecords(bytes: Buffer): void {
    try {
      this.transport.push(bytes);
    } catch (error) {
      // Node throws if it decrypts a record after the socket was destroyed.
      this.fail(error);
    }
  }

  /**
   * Sends `bytes` as one TLS record. Stock OpenVPN reads one message from each record, and Node would merge writes that
   * are queued together, so each write waits for the one before.
   */
  write(bytes: Buffer): Promise<unknown> {
    this.writing = this.writing.then(
      () => new Promise((done) => (this.socket ? this.socket.write(bytes, done) : done(undefined))),
    );
    return this.writing;
  }

  /**
   * Returns 256 bytes from the TLS exporter (RFC 5705; `tls-ekm` in OpenVPN): a cipher key and an HMAC key of 64 bytes
   * each, for each direction. For data keys, the client's sending direction comes first.
   */
  exportKeys(purpose: "datakeys" | "dynamic-tls-crypt"): Buffer {
    if (!this.socket) throw new TypeError("keys are exported before the peer is verified");
    // OpenVPN passes no context. In TLS 1.2 that differs from an empty one, and Node's types do not allow leaving it out.
    return this.socket.exportKeyingMaterial(256, `EXPORTER-OpenVPN-${purpose}`, undefined as unknown as Buffer);
  }

  close(): void {
    this.transport.destroy();
    this.socket?.destroy();
  }

  private verifyPeer(socket: TLSSocket): void {
    socket.on("error", (error: Error) => this.fail(error));
    if (this.transport.destroyed) return;
    const refusal = certificateError(socket, this.tls);
    if (refusal) return this.host.onFailure(`the peer's certificate is refused: ${refusal}`, true);
    this.socket = socket.on("data", (bytes: Buffer) => this.host.onData(bytes));
    this.host.onSecure(socket.getPeerCertificate().fingerprint256);
  }

  private fail(error: unknown): void {
    const reason = error instanceof Error && "reason" in error ? String(error.reason) : messageOf(error);
    if (!this.transport.destroyed) this.host.onFailure(`TLS failed: ${reason}`, false);
  }
}
