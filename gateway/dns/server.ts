import { createSocket, type Socket as DatagramSocket } from "node:dgram";
import { createServer, type Server, type Socket } from "node:net";
import { setImmediate as nextTurn } from "node:timers/promises";
import { putU32 } from "netlink/dist/structs.js";
import { KernelError } from "../../native/errors/failure.ts";
import { interfaceSubject, problem, type Problem } from "../../native/errors/problem.ts";
import type { Address } from "../../native/net/address.ts";
import { addressFamilies } from "../../native/netlink/socket.ts";
import { limits } from "../../native/parsing/limits.ts";
import { ignoringErrno, openBound, socketAddress, socketTypes } from "../../native/sockets/binding.ts";
import { ConnectionLimit } from "../../native/sockets/connection-limit.ts";
import type { DnsListener } from "../site/services.ts";
import { respond, responseCodes, sizes, type ResponseCode } from "./messages.ts";
import type { Reply } from "./zones.ts";

const connections = { most: limits.dnsConnections, idleMs: 10_000 } as const;
const lengthBytes = 2;
const IPPROTO_IP = 0;
const IP_FREEBIND = 15;
const SOL_SOCKET = 1;
const SO_REUSEADDR = 2;
const SO_RCVBUFFORCE = 33;
/** About 2,500 queries can wait while the daemon does other work. The default holds 250, which are 25 ms of a busy site. */
const receiveBufferBytes = 1024 * 1024;

export type LookUp = (listener: DnsListener, source: Address, name: string, type: string) => Reply;

interface Sockets {
  listener: DnsListener;
  udp?: DatagramSocket;
  tcp?: Server;
  failure?: string;
}

/** Returns the descriptor of a socket that hears only what arrives on the listener's device, whatever the firewall does. */
function bind({ device, deviceIndex, address, port }: DnsListener, type: "stream" | "datagram"): number {
  return openBound({ family: 4, device, deviceIndex }, [addressFamilies[4], socketTypes[type], 0], (socket) => {
    if (type === "stream") socket.setOption(SOL_SOCKET, SO_REUSEADDR, putU32(1));
    // A user namespace may not do this, and keeps the default.
    else ignoringErrno(() => socket.setOption(SOL_SOCKET, SO_RCVBUFFORCE, putU32(receiveBufferBytes)));
    // A standby does not have the shared addresses yet.
    socket.setOption(IPPROTO_IP, IP_FREEBIND, putU32(1));
    socket.bind(socketAddress(address, port));
  }).release();
}

/** Answers DNS over UDP and TCP. */
export class DnsServer {
  /** How many responses have had each code. */
  readonly responses = Object.fromEntries(Object.keys(responseCodes).map((code) => [code, 0])) as Record<
    ResponseCode,
    number
  >;
  private sockets = new Map<string, Sockets>();
  private readonly limit = new ConnectionLimit(connections.most);
  private readonly clients = new Map<Socket, Sockets>();

  constructor(private readonly lookUp: LookUp) {}

  get listening(): DnsListener[] {
    return [...this.sockets.values()].flatMap(({ listener, failure }) => (failure ? [] : listener));
  }

  get problems(): Problem[] {
    return [...this.sockets.values()].flatMap(({ listener: { device, address, port }, failure }) => {
      const message = `DNS cannot be answered at ${address}:${port}: ${failure ?? ""}. Free that port, or set dns.port.`;
      return failure ? problem("dns-failed", interfaceSubject(device), message) : [];
    });
  }

  /** Opens and closes sockets to match. One that failed is tried again. */
  serve(listeners: readonly DnsListener[]): void {
    const former = this.sockets;
    this.sockets = new Map(
      listeners.map((listener) => [JSON.stringify(listener), former.get(JSON.stringify(listener)) ?? { listener }]),
    );
    for (const [key, sockets] of former) if (!this.sockets.has(key)) this.close(sockets);
    for (const sockets of this.sockets.values()) {
      try {
        sockets.udp ??= this.openUdp(sockets.listener);
        sockets.tcp ??= createServer(
          { allowHalfOpen: true, noDelay: true },
          (client) => void this.converse(sockets, client),
        )
          .on("error", () => undefined)
          .listen({ fd: bind(sockets.listener, "stream") });
        sockets.failure = undefined;
      } catch (error) {
        if (!(error instanceof KernelError)) throw error;
        sockets.failure = error.message.replace(/^.*?: /, "");
      }
    }
  }

  private close(sockets: Sockets): void {
    sockets.udp?.close();
    sockets.tcp?.close();
    for (const [client, owner] of this.clients) if (owner === sockets) client.destroy();
  }

  private answer(listener: DnsListener, source: string, query: Buffer, isStream: boolean): Buffer | undefined {
    const response = respond(query, isStream, (name, type) => this.lookUp(listener, source as Address, name, type));
    if (response) this.responses[response.code]++;
    return response?.bytes;
  }

  private openUdp(listener: DnsListener): DatagramSocket {
    const fd = bind(listener, "datagram");
    // The address is a number already. The default would look it up, a turn later.
    const socket = createSocket({ type: "udp4", lookup: (address, _, done) => done(null, address, 4) });
    socket.on("error", () => undefined);
    socket.on("message", (query, { address, port }) => {
      // Nothing can be sent to port 0, and trying would throw.
      const bytes = port > 0 ? this.answer(listener, address, query, false) : undefined;
      if (bytes) socket.send(bytes, port, address);
    });
    return socket.bind({ fd });
  }

  /** Answers one query in each turn, and reads no more while the client does not read. */
  private async converse(sockets: Sockets, client: Socket): Promise<void> {
    const { remoteAddress = "0.0.0.0" } = client;
    this.limit.add(client);
    this.clients.set(client, sockets);
    client.on("error", () => undefined).setTimeout(connections.idleMs, () => client.destroy());
    client.once("close", () => this.clients.delete(client));
    try {
      for await (const query of queriesFrom(client)) {
        const bytes = this.answer(sockets.listener, remoteAddress, query, true);
        if (!bytes) break;
        const length = Buffer.from([bytes.length >> 8, bytes.length & 0xff]);
        await new Promise((resolve) => client.write(Buffer.concat([length, bytes]), resolve));
        await nextTurn();
      }
    } catch (error) {
      if (!client.destroyed) throw error;
    }
    client.destroy();
  }
}

/** Gives each whole query of a connection. It ends at one that is too long. */
async function* queriesFrom(client: Socket): AsyncGenerator<Buffer> {
  let pending = Buffer.alloc(0);
  for await (const chunk of client) {
    pending = Buffer.concat([pending, chunk as Buffer]);
    while (pending.length >= lengthBytes) {
      const end = lengthBytes + pending.readUInt16BE();
      if (end > lengthBytes + sizes.query || client.destroyed) return;
      if (pending.length < end) break;
      yield pending.subarray(lengthBytes, end);
      pending = pending.subarray(end);
    }
  }
}
