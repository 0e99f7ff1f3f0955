// The server's side of a recycler. Its progress is stored on the hub, so a restarted daemon carries on where it was.
import * as z from "zod";
import { jsonAnnotation } from "../kube/objects.ts";
import type { Path } from "../slices/model.ts";
import { deploymentName } from "../slices/numbers.ts";
import { hubKinds } from "./hub-source.ts";
import { stepNumbers, steps, type LivePath, type Recycler } from "./recycler.ts";

const portsAnnotation = "slicegate/ports";
/** The port that is being replaced, and those that the gateway had beside it. */
const portsSchema = z.object({ old: z.number(), others: z.array(z.number()) });

/** A change to the ports that the server publishes. */
export interface PortChange {
  /** Add a port that is to take this one's place. */
  addFor?: number;
  remove?: number;
}

export interface ServerTurn {
  ports?: PortChange;
  /** The path that traffic should leave. */
  retiring?: Path;
  spec?: { state: string; request: string };
  /** The recycler is to be deleted. */
  isSpent?: boolean;
}

/**
 * The WorkerSliceGwRecycler that replaces the path `old`. Undefined if the peer's pod is not named as upstream names
 * them: the gateway, an instance and a generation.
 */
export function newRecycler(old: Path, paths: readonly LivePath[], peerPodName: string): object | undefined {
  const { local, remote } = old.pairing;
  const ending = /^-\d+-[01](?=-|$)/.exec(peerPodName.slice(remote.gatewayName.length))?.[0];
  if (!peerPodName.startsWith(remote.gatewayName) || !ending) return undefined;
  const others = paths.map(({ path }) => path.port).filter((port) => port !== old.port);
  return {
    apiVersion: hubKinds.recycler.apiVersion,
    kind: hubKinds.recycler.kind,
    metadata: {
      name: deploymentName(old),
      labels: { slice_name: old.slice.name, slicegw_name: local.gatewayName },
      annotations: { [portsAnnotation]: JSON.stringify({ old: old.port, others }) },
    },
    spec: {
      sliceName: old.slice.name,
      sliceGwServer: local.gatewayName,
      sliceGwClient: remote.gatewayName,
      gwPair: { serverId: deploymentName(old), clientId: `${remote.gatewayName}${ending}` },
      state: "init",
      request: "verify_new_deployment_created",
    },
  };
}

/**
 * Decides what the server does next for a recycler, and writes nothing. A failed recycler is kept until the rotation
 * shows the error (`isFailureReported`).
 */
export function serverTurn(
  { object, asked, answered, hasEnded, hasFailed }: Recycler,
  paths: readonly LivePath[],
  isFailureReported: boolean,
): ServerTurn {
  const ports = portsSchema.safeParse(jsonAnnotation(object, portsAnnotation)).data;
  // One without our annotation was left by the worker that ran here before.
  if (hasEnded || !ports) return { isSpent: true };
  const old = paths.find(({ path }) => path.port === ports.old);
  const fresh = paths.find(({ path }) => path.port !== ports.old && !ports.others.includes(path.port));
  if (hasFailed) return fresh?.isUp === false ? { ports: { remove: fresh.path.port } } : { isSpent: isFailureReported };
  const { state, request } = steps[asked + 1] ?? { state: "end", request: "none" };
  const onward = (isReady: boolean): ServerTurn => (isReady && answered >= asked ? { spec: { state, request } } : {});
  if (!fresh) return { ports: { addFor: ports.old } };
  if (asked < stepNumbers.drain) return onward(asked < stepNumbers.create || fresh.isUp);
  if (asked === stepNumbers.drain) return { ...onward(old?.isActive !== true), retiring: old?.path };
  // Remove the old port only after the client has answered. Before that, an upstream client would point its old pod at
  // another port.
  return { ...onward(!old), retiring: old?.path, ports: answered >= asked ? { remove: ports.old } : undefined };
}
