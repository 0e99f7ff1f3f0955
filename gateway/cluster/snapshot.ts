import type { Problem } from "../../native/errors/problem.ts";
import type { Network } from "../../native/net/network.ts";
import { dig } from "../../native/parsing/dig.ts";
import type { Resource } from "../../native/parsing/resource.ts";
import type { GatewayState } from "../paths/state.ts";
import type { Site } from "../site/site.ts";
import type { Inputs } from "../sources/inputs.ts";
import type { Status } from "../status/types.ts";

/** What reports are made from: the site that is applied to the kernel, its inputs, and its status. */
export interface Snapshot {
  inputs: Inputs;
  site: Site;
  network: Network;
  status: Status;
  /** The state of the paths of each gateway that runs, by its key. */
  gateways: ReadonlyMap<string, GatewayState>;
}

/** The status's problems that are about this resource. */
export function problemsOf({ status }: Snapshot, { origin }: Resource): Problem[] {
  return status.problems.filter(
    ({ object, namespace = "" }) => object === origin.object && namespace === (origin.namespace ?? ""),
  );
}

/** The resource's generation in the snapshot. The API server may already have a newer one. */
export function generationOf({ body }: Resource): number {
  return Number(dig(body, "metadata", "generation") ?? 0);
}

export function uidOf({ body }: Resource): unknown {
  return dig(body, "metadata", "uid");
}
