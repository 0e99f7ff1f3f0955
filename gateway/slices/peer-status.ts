// Upstream's sidecar asks its peer for a pod name through the tunnel, and routes nothing to a peer that gives none.
import type { Server, ServiceDefinition, UntypedServiceImplementation } from "@grpc/grpc-js";
import type { Writer } from "protobufjs/minimal.js";
import { problem, type Problem } from "../../native/values/problem.ts";
import type { Path } from "./model.ts";

export const peerStatusPort = 5000;

export interface PathHealthView {
  up: boolean;
  rttMs?: number;
}

/** Field numbers are those of `sidecar.GwPodStatus` and `TunnelInterfaceStatus`. */
function encodeStatus(writer: Writer, { pairing, id, device }: Path, { up, rttMs = 0 }: PathHealthView): Buffer {
  const [text, number] = [(field: number): number => (field << 3) | 2, (field: number): number => field << 3];
  // Upstream takes the name apart: gateway, instance, generation, and then anything.
  writer.uint32(text(3)).string(`${pairing.local.gatewayName}-${id}-0-slicegate`);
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
/** The service's other methods change things, and are answered with UNIMPLEMENTED. */
const service: ServiceDefinition = {
  GetStatus: {
    path: "/sidecar.GwSidecarService/GetStatus",
    requestStream: false,
    responseStream: false,
    requestSerialize: same,
    requestDeserialize: same,
    responseSerialize: same,
    responseDeserialize: same,
  },
};

interface Listener {
  path: Path;
  server?: Server;
  failure?: string;
}

/** One server for each path, on its own link-local address, which only that tunnel's peer can reach. */
export class PeerStatusServers {
  private listeners = new Map<string, Listener>();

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
      paths.map((path) => [path.linkLocal.local, Object.assign(former.get(path.linkLocal.local) ?? {}, { path })]),
    );
    for (const [address, { server }] of former) if (!this.listeners.has(address)) server?.forceShutdown();
    await Promise.all(
      [...this.listeners.values()].filter(({ server }) => !server).map((listener) => this.listen(listener)),
    );
  }

  private async listen(listener: Listener): Promise<void> {
    // A site with no slice never loads these.
    const [{ default: grpc }, { default: protobuf }] = await Promise.all([
      import("@grpc/grpc-js"),
      import("protobufjs/minimal.js"),
    ]);
    grpc.setLogVerbosity(grpc.logVerbosity.NONE);
    const server = new grpc.Server({
      "grpc.max_concurrent_streams": 8,
      "grpc.max_receive_message_length": 1024,
      "grpc.max_connection_idle_ms": 60_000,
      "grpc.enable_channelz": 0,
    });
    const methods: UntypedServiceImplementation = {
      GetStatus: (_: unknown, answer: (error: null, status: Buffer) => void) =>
        answer(null, encodeStatus(protobuf.Writer.create(), listener.path, this.healthOf(listener.path))),
    };
    server.addService(service, methods);
    const address = `${listener.path.linkLocal.local}:${peerStatusPort}`;
    const error = await new Promise<Error | null>((resolve) =>
      server.bindAsync(address, grpc.ServerCredentials.createInsecure(), resolve),
    );
    Object.assign(listener, {
      server: error ? undefined : server,
      failure: error ? (/E[A-Z]{4,}/.exec(error.message)?.[0] ?? error.message) : undefined,
    });
  }
}
