// Upstream's sidecar asks its peer for a pod name through the tunnel, and routes nothing to a peer that gives none.
import { once } from "node:events";
import { createServer, type Server, type Socket } from "node:net";
import type * as Grpc from "@grpc/grpc-js";
import type * as Protobuf from "protobufjs/minimal.js";
import { Failure } from "../../native/errors/failure.ts";
import { problem, type Problem } from "../../native/errors/problem.ts";
import { lazily } from "../../native/process/descriptors.ts";
import { ConnectionLimit } from "../../native/sockets/connection-limit.ts";
import type { Path } from "../slices/model.ts";
import { deploymentName, peerStatusPort } from "../slices/numbers.ts";

/** Of all peers together. A call takes milliseconds, and a gRPC client whose connection has ended makes another. */
const connections = { most: 64, lifeMs: 120_000 } as const;

export interface PathHealthView {
  up: boolean;
  rttMs?: number;
}

/** Only an upstream peer ever calls, so most sites never load these. */
const loadLibraries = lazily(async (): Promise<[typeof Grpc, typeof Protobuf]> => {
  const [grpc, protobuf] = await Promise.all([import("@grpc/grpc-js"), import("protobufjs/minimal.js")]);
  grpc.default.setLogVerbosity(grpc.default.logVerbosity.NONE);
  return [grpc.default, protobuf.default];
});

/** Field numbers are those of `sidecar.GwPodStatus` and `TunnelInterfaceStatus`. */
function encodeStatus(writer: Protobuf.Writer, path: Path, { up, rttMs = 0 }: PathHealthView): Buffer {
  const { pairing, device } = path;
  const [text, number] = [(field: number): number => (field << 3) | 2, (field: number): number => field << 3];
  // Upstream takes the name apart: gateway, instance, generation, and then anything.
  writer.uint32(text(podNameField)).string(`${deploymentName(path)}-slicegate`);
  writer.uint32(text(4)).fork();
  writer
    .uint32(text(1))
    .string(device)
    .uint32(text(2))
    .string(pairing.local.vpnIp)
    .uint32(text(3))
    .string(pairing.remote.vpnIp);
  writer
    .uint32(number(4))
    .uint32(Math.round(rttMs))
    .uint32(number(8))
    .uint32(up ? 0 : 1);
  return Buffer.from(writer.ldelim().finish());
}

const same = (bytes: Buffer): Buffer => bytes;
const getStatusPath = "/sidecar.GwSidecarService/GetStatus";
const podNameField = 3;
const callMs = 5000;
/** The service's other methods change things, and are answered with UNIMPLEMENTED. */
const service: Grpc.ServiceDefinition = {
  GetStatus: {
    path: getStatusPath,
    requestStream: false,
    responseStream: false,
    requestSerialize: same,
    requestDeserialize: same,
    responseSerialize: same,
    responseDeserialize: same,
  },
};

/** Asks the peer's sidecar, as ours is asked. Undefined if it gives no name. */
export async function askPodName({ linkLocal }: Path): Promise<string | undefined> {
  const libraries = await loadLibraries().catch(() => undefined);
  if (!libraries) return undefined;
  const [grpc, protobuf] = libraries;
  const options = { "grpc.enable_http_proxy": 0, "grpc.max_receive_message_length": 4096, "grpc.enable_channelz": 0 };
  const client = new grpc.Client(
    `ipv4:${linkLocal.peer}:${peerStatusPort}`,
    grpc.credentials.createInsecure(),
    options,
  );
  // An answer that cannot be read fails the call.
  const nameIn = (bytes: Buffer): string | undefined => {
    for (const reader = protobuf.Reader.create(bytes); reader.pos < reader.len;) {
      const tag = reader.uint32();
      if (tag >>> 3 === podNameField) return reader.string();
      reader.skipType(tag & 7);
    }
    return undefined;
  };
  return new Promise((resolve) =>
    client.makeUnaryRequest(
      getStatusPath,
      same,
      nameIn,
      Buffer.alloc(0),
      { deadline: Date.now() + callMs },
      (_, name) => {
        client.close();
        resolve(name);
      },
    ),
  );
}

/** One path's port. Its gRPC server is made for the first caller. */
class Listener {
  failure: string | undefined;
  private readonly port: Server = createServer((socket) => void this.accept(socket));
  private grpc: Promise<{ server: Grpc.Server; injector: Grpc.ConnectionInjector }> | undefined;

  constructor(
    public path: Path,
    private readonly healthOf: (path: Path) => PathHealthView,
    private readonly limit: ConnectionLimit,
  ) {
    this.port.on("error", () => undefined);
  }

  async listen(): Promise<void> {
    if (this.port.listening) return;
    this.failure = await once(this.port.listen(peerStatusPort, this.path.linkLocal.local), "listening").then(
      () => undefined,
      (error: unknown) => (error as NodeJS.ErrnoException).code,
    );
  }

  close(): void {
    this.port.close();
    void this.grpc?.then(
      ({ server }) => server.forceShutdown(),
      () => undefined,
    );
  }

  private async accept(socket: Socket): Promise<void> {
    socket.on("error", () => undefined);
    this.limit.add(socket);
    const end = setTimeout(() => socket.destroy(), connections.lifeMs).unref();
    socket.on("close", () => clearTimeout(end));
    try {
      const { injector } = await (this.grpc ??= this.startGrpc());
      if (!socket.destroyed) injector.injectConnection(socket);
    } catch (error) {
      if (!(error instanceof Failure)) throw error;
      this.grpc = undefined;
      socket.destroy();
    }
  }

  private async startGrpc(): Promise<{ server: Grpc.Server; injector: Grpc.ConnectionInjector }> {
    const [grpc, protobuf] = await loadLibraries();
    const server = new grpc.Server({
      "grpc.max_concurrent_streams": 8,
      "grpc.max_receive_message_length": 1024,
      "grpc.max_connection_idle_ms": 60_000,
      "grpc.enable_channelz": 0,
    });
    server.addService(service, {
      GetStatus: (_: unknown, answer: (error: null, status: Buffer) => void) =>
        answer(null, encodeStatus(protobuf.Writer.create(), this.path, this.healthOf(this.path))),
    });
    return { server, injector: server.createConnectionInjector(grpc.ServerCredentials.createInsecure()) };
  }
}

/** One server for each path, on its own link-local address, which only that tunnel's peer can reach. */
export class PeerStatusServers {
  private listeners = new Map<string, Listener>();
  private readonly limit = new ConnectionLimit(connections.most);

  constructor(private readonly healthOf: (path: Path) => PathHealthView) {}

  get problems(): Problem[] {
    return [...this.listeners.values()].flatMap(({ path, failure }) =>
      failure
        ? problem(
            "peer-status-failed",
            path.subject,
            `Port ${peerStatusPort} cannot be served, so an upstream peer would route nothing here: ${failure}. Free the port.`,
          )
        : [],
    );
  }

  /** The paths' devices must have their addresses. One that failed is tried again. */
  async serve(paths: readonly Path[]): Promise<void> {
    const former = this.listeners;
    this.listeners = new Map(
      paths.map((path) => [
        path.linkLocal.local,
        Object.assign(former.get(path.linkLocal.local) ?? new Listener(path, this.healthOf, this.limit), { path }),
      ]),
    );
    for (const [address, listener] of former) if (!this.listeners.has(address)) listener.close();
    await Promise.all([...this.listeners.values()].map((listener) => listener.listen()));
  }
}
