// Serves gRPC on each tunnel's address. Upstream's sidecar asks its peer for a pod name there, and routes nothing to a
// peer that gives none. A slicegate reads the peer channel.
import { once } from "node:events";
import { createServer, type Server, type Socket } from "node:net";
import type * as Grpc from "@grpc/grpc-js";
import { Failure } from "../../native/errors/failure.ts";
import { problem, type Problem } from "../../native/errors/problem.ts";
import { ConnectionLimit } from "../../native/sockets/connection-limit.ts";
import type { Page, ReadRequest } from "../peers/protocol.ts";
import type { BeginAnswer, BeginRequest, EndAnswer } from "../peers/speedtest.ts";
import type { Path } from "../slices/model.ts";
import { deploymentName, peerStatusPort } from "../slices/numbers.ts";
import { loadService } from "./calls.ts";
import type { PodStatus } from "./service.ts";

/**
 * Of all peers together. A call takes milliseconds, and a gRPC client whose connection has ended makes another. A larger
 * site allows one for each path: its peers all call at once, and each new call would end one that is under way.
 */
const connections = { most: 64, lifeMs: 120_000 } as const;

export interface PathHealthView {
  up: boolean;
  rttMs?: number;
}

/** The answers to calls that have come through a path. */
export interface Answers {
  healthOf(path: Path): PathHealthView;
  /** Undefined refuses the call. */
  readChannel(path: Path, request: ReadRequest): Page | undefined;
  speedtest(): {
    begin(path: Path, request: BeginRequest): BeginAnswer;
    end(path: Path): Promise<EndAnswer | undefined>;
    /** Takes a connection that carries a run and not gRPC, and returns whether it has. */
    accept(path: Path, socket: Socket): boolean;
  };
}

interface Listener {
  path: Path;
  port: Server;
  failure?: string;
}

interface GrpcServer {
  server: Grpc.Server;
  injector: Grpc.ConnectionInjector;
}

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

/**
 * Listens on each path's own link-local address. A caller is known by its address: nftables gives a path's peer address
 * only to packets that have come out of that path's tunnel.
 */
export class PeerServer {
  /** By the peer's link-local address. */
  private listeners = new Map<string, Listener>();
  private readonly limit = new ConnectionLimit(connections.most);
  /** Made for the first caller. */
  private grpc: Promise<GrpcServer> | undefined;

  constructor(private readonly answers: Answers) {}

  get problems(): Problem[] {
    return [...this.listeners.values()].flatMap(({ path, failure }) => {
      const message = `Port ${peerStatusPort} cannot be served, so an upstream peer would route nothing here, and a slicegate cannot read the peer channel: ${failure ?? ""}. Free the port.`;
      return failure ? problem("peer-status-failed", path.subject, message) : [];
    });
  }

  /** The paths' devices must have their addresses. One that failed is tried again. */
  async serve(paths: readonly Path[]): Promise<void> {
    const former = this.listeners;
    this.limit.most = Math.max(connections.most, paths.length);
    this.listeners = new Map(
      paths.map((path) => {
        const { peer } = path.linkLocal;
        return [peer, { ...(former.get(peer) ?? { port: this.newPort(peer) }), path }];
      }),
    );
    for (const [peer, { port }] of former) if (!this.listeners.has(peer)) port.close();
    await Promise.all([...this.listeners.values()].map(listen));
  }

  async stop(): Promise<void> {
    await this.serve([]);
    const started = await this.grpc?.catch(() => undefined);
    started?.server.forceShutdown();
  }

  private newPort(peer: string): Server {
    const port = createServer((socket) => {
      const path = this.listeners.get(peer)?.path;
      if (socket.remoteAddress !== peer || !path) socket.destroy();
      else if (!this.answers.speedtest().accept(path, socket)) void this.accept(socket);
    });
    return port.on("error", () => undefined);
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

  private async startGrpc(): Promise<GrpcServer> {
    const { grpc, getStatus, readChannel, beginRun, endRun } = await loadService();
    const server = new grpc.Server({
      "grpc.max_concurrent_streams": 8,
      "grpc.max_receive_message_length": 2048,
      "grpc.max_connection_idle_ms": 60_000,
      "grpc.enable_channelz": 0,
    });
    const handler =
      <Request, Response>(
        answer: (path: Path, request: Request) => Response | undefined | Promise<Response | undefined>,
      ): Grpc.handleUnaryCall<Request, Response> =>
      (call, callback) => {
        const [caller = ""] = call.getPeer().split(":");
        const path = this.listeners.get(caller)?.path;
        void Promise.resolve(path && answer(path, call.request)).then((response) => {
          if (response) callback(null, response);
          else callback({ code: grpc.status.RESOURCE_EXHAUSTED });
        });
      };
    // The sidecar service's other methods change things. gRPC answers them with UNIMPLEMENTED.
    server.addService(
      { getStatus, readChannel, beginRun, endRun },
      {
        getStatus: handler((path) => podStatusOf(path, this.answers.healthOf(path))),
        readChannel: handler((path, request: ReadRequest) => this.answers.readChannel(path, request)),
        beginRun: handler((path, request: BeginRequest) => this.answers.speedtest().begin(path, request)),
        endRun: handler((path) => this.answers.speedtest().end(path)),
      },
    );
    return { server, injector: server.createConnectionInjector(grpc.ServerCredentials.createInsecure()) };
  }
}

async function listen(listener: Listener): Promise<void> {
  const { port, path } = listener;
  if (port.listening) return;
  listener.failure = await once(port.listen(peerStatusPort, path.linkLocal.local), "listening").then(
    () => undefined,
    (error: unknown) => (error as NodeJS.ErrnoException).code,
  );
}
