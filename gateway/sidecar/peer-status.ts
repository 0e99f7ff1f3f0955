// Upstream's sidecar asks its peer for a pod name through the tunnel, and routes nothing to a peer that gives none.
import { once } from "node:events";
import { createServer, type Server, type Socket } from "node:net";
import type * as Grpc from "@grpc/grpc-js";
import { Failure } from "../../native/errors/failure.ts";
import { problem, type Problem } from "../../native/errors/problem.ts";
import { lazily } from "../../native/process/descriptors.ts";
import { ConnectionLimit } from "../../native/sockets/connection-limit.ts";
import type { Path } from "../slices/model.ts";
import { deploymentName, peerStatusPort } from "../slices/numbers.ts";
import type { PodStatus } from "./service.ts";

/** Of all peers together. A call takes milliseconds, and a gRPC client whose connection has ended makes another. */
const connections = { most: 64, lifeMs: 120_000 } as const;

export interface PathHealthView {
  up: boolean;
  rttMs?: number;
}

/** Only an upstream peer ever calls or is called, so most sites never load gRPC. */
const loadService = lazily(() => import("./service.ts"));
const callMs = 5000;

function podStatusOf(path: Path, { up, rttMs = 0 }: PathHealthView): PodStatus {
  return {
    // Upstream takes the name apart: gateway, instance, generation, and then anything.
    gatewayPodName: `${deploymentName(path)}-slicegate`,
    tunnelStatus: {
      netInterface: path.device,
      localIP: path.pairing.local.vpnIp,
      peerIP: path.pairing.remote.vpnIp,
      latency: Math.round(rttMs),
      status: up ? "UP" : "DOWN",
    },
  };
}

/** Asks the peer's sidecar, as ours is asked. Undefined if it gives no name. */
export async function askPodName({ linkLocal }: Path): Promise<string | undefined> {
  const service = await loadService().catch(() => undefined);
  if (!service) return undefined;
  const { grpc, getStatus } = service;
  const options = { "grpc.enable_http_proxy": 0, "grpc.max_receive_message_length": 4096, "grpc.enable_channelz": 0 };
  const client = new grpc.Client(
    `ipv4:${linkLocal.peer}:${peerStatusPort}`,
    grpc.credentials.createInsecure(),
    options,
  );
  return new Promise((resolve) =>
    client.makeUnaryRequest(
      getStatus.path,
      getStatus.requestSerialize,
      getStatus.responseDeserialize,
      {},
      { deadline: Date.now() + callMs },
      (_, status) => {
        client.close();
        resolve(status?.gatewayPodName);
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
    const { grpc, getStatus } = await loadService();
    const server = new grpc.Server({
      "grpc.max_concurrent_streams": 8,
      "grpc.max_receive_message_length": 1024,
      "grpc.max_connection_idle_ms": 60_000,
      "grpc.enable_channelz": 0,
    });
    const answer: Grpc.handleUnaryCall<object, PodStatus> = (_, callback) =>
      callback(null, podStatusOf(this.path, this.healthOf(this.path)));
    // The service's other methods change things. gRPC answers them with UNIMPLEMENTED.
    server.addService({ getStatus }, { getStatus: answer });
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
