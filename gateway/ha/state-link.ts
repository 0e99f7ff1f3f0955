// The encrypted link over which the active gateway gives its keys and its state to the standby.
import { once } from "node:events";
import { connect as connectTcp } from "node:net";
import { connect, createServer, type Server, type TLSSocket } from "node:tls";
import { reasonOf } from "../../native/errors/failure.ts";
import type { Address } from "../../native/net/address.ts";
import { parseJson } from "../../native/parsing/json.ts";
import type { HaKey } from "./key-file.ts";
import { message, type Message } from "./messages.ts";

/**
 * TLS with a pre-shared key, and with forward secrecy. TLS 1.3 is left out because there a server may answer with a
 * certificate in place of the key.
 */
const tlsOptions = { ciphers: "ECDHE-PSK-CHACHA20-POLY1305", minVersion: "TLSv1.2", maxVersion: "TLSv1.2" } as const;
const handshakeTimeoutMs = 3000;
const mostConnections = 16;
/** A frame is its length, its kind and its body. */
const headerBytes = 5;
const kinds = { message: 0, connections: 1 } as const;
const mostFrameBytes = 128 * 1024 * 1024;

export interface LinkListener {
  onMessage(message: Message): void;
  onConnections(bytes: Buffer): void;
  onClosed(): void;
}

export class StateLink {
  private header: { kind: number; length: number } | undefined;

  constructor(private readonly socket: TLSSocket) {
    socket.setNoDelay().on("error", () => socket.destroy());
  }

  get backlogBytes(): number {
    return this.socket.writableLength;
  }

  /** This end's address, and the other's. */
  get ends(): [string, string] {
    return [this.socket.localAddress ?? "", this.socket.remoteAddress ?? ""];
  }

  get isClosed(): boolean {
    return this.socket.destroyed;
  }

  /** Starts to deliver what arrives. */
  listen(listener: LinkListener): void {
    this.socket.on("readable", () => this.read(listener)).on("close", () => listener.onClosed());
  }

  tell(told: Message): void {
    this.write(kinds.message, Buffer.from(JSON.stringify(told)));
  }

  /** Sends a message about connections. */
  send(bytes: Buffer): void {
    this.write(kinds.connections, bytes);
  }

  /** Resolves once the backlog is short, or the link has closed. */
  async drained(): Promise<void> {
    const { socket } = this;
    if (!socket.writableNeedDrain) return;
    const ended = new AbortController();
    await Promise.race(["drain", "close"].map((event) => once(socket, event, ended).catch(() => undefined)));
    ended.abort();
  }

  close(): void {
    this.socket.destroy();
  }

  private write(kind: number, body: Buffer): void {
    const header = Buffer.alloc(headerBytes, kind);
    header.writeUInt32BE(body.length);
    if (this.socket.writable && body.length > 0) this.socket.write(Buffer.concat([header, body]));
  }

  private read(listener: LinkListener): void {
    for (;;) {
      const bytes = this.socket.read(this.header?.length ?? headerBytes) as Buffer | null;
      // The last read of a stream that has ended may be short.
      if (bytes?.length !== (this.header?.length ?? headerBytes)) return;
      const { header } = this;
      this.header = header ? undefined : { length: bytes.readUInt32BE(), kind: bytes.readUInt8(4) };
      if (this.header && (this.header.length === 0 || this.header.length > mostFrameBytes)) return this.close();
      if (header?.kind === kinds.connections) listener.onConnections(bytes);
      const told = header?.kind === kinds.message ? parseJson(message, bytes.toString()) : undefined;
      if (told) listener.onMessage(told);
    }
  }
}

/** Rejects if the other end cannot be reached, or does not have the key. */
export async function dialStateLink(own: Address, peer: Address, port: number, key: HaKey): Promise<StateLink> {
  const socket = connect({
    ...tlsOptions,
    socket: connectTcp({ host: peer, port, localAddress: own }),
    pskCallback: () => ({ identity: key.id, psk: key.state }),
    checkServerIdentity: () => undefined,
  });
  const link = new StateLink(socket);
  try {
    await once(socket, "secureConnect", { signal: AbortSignal.timeout(handshakeTimeoutMs) });
    return link;
  } catch (error) {
    link.close();
    throw error;
  }
}

export interface StateServerParts {
  keys(): readonly HaKey[];
  /** Whether state may be sent from the first address to the second. */
  mayUse(own: string, peer: string): boolean;
  onLink(link: StateLink): void;
}

/** Accepts state links on one address. */
export class StateServer {
  /** Completes "Could not …". */
  failure: string | undefined;
  private readonly server: Server;

  constructor(
    private readonly address: Address,
    private readonly port: number,
    parts: StateServerParts,
  ) {
    const pskCallback = ({ localAddress = "", remoteAddress = "" }: TLSSocket, identity: string): Buffer | null =>
      (parts.mayUse(localAddress, remoteAddress) && parts.keys().find(({ id }) => id === identity)?.state) || null;
    this.server = createServer({ ...tlsOptions, handshakeTimeout: handshakeTimeoutMs, pskCallback }, (socket) =>
      parts.onLink(new StateLink(socket)),
    )
      .on("tlsClientError", (_, socket) => socket.destroy())
      .on("listening", () => (this.failure = undefined))
      .on("error", (error) => {
        if (!this.server.listening) this.failure = `listen on ${address}, TCP port ${port}: ${reasonOf(error)}`;
      });
    this.server.maxConnections = mostConnections;
    this.listen();
  }

  /** Tries again if it has failed. */
  retry(): void {
    if (this.failure) this.listen();
  }

  close(): void {
    this.server.close();
  }

  private listen(): void {
    this.server.listen({ host: this.address, port: this.port, ipv6Only: this.address.includes(":") });
  }
}
