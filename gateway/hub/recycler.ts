// A WorkerSliceGwRecycler replaces one path of a gateway by one on a new port. The server asks, and the client answers.
import { digText } from "../../native/parsing/dig.ts";
import type { KubeObject } from "../kube/objects.ts";
import type { PathState } from "../paths/state.ts";
import { deploymentName } from "../slices/numbers.ts";

/** In order. The server sets `state` and `request` together, and the client's `response` lets it go on. */
export const steps = [
  { state: "new_deployment_created_state", request: "create_new_deployment", response: "new_deployment_created" },
  { state: "slicerouter_updated_state", request: "update_routing_table", response: "routing_table_updated" },
  { state: "old_deployment_deleted_state", request: "delete_old_gw_deployment", response: "old_gw_deployment_deleted" },
] as const;
export const stepNumbers = { create: 0, drain: 1, remove: 2 } as const;

export interface Recycler {
  object: KubeObject;
  server?: string;
  client?: string;
  /** The old path's name at each end. */
  serverId?: string;
  clientId?: string;
  /** The indexes in `steps` of the server's request and of the client's response, or -1. */
  asked: number;
  answered: number;
  hasEnded: boolean;
  hasFailed: boolean;
}

export function readRecycler(object: KubeObject): Recycler {
  const { spec, status } = object;
  const state = digText(spec, "state");
  const response = digText(status, "client", "response");
  return {
    object,
    server: digText(spec, "sliceGwServer"),
    client: digText(spec, "sliceGwClient"),
    serverId: digText(spec, "gwPair", "serverId"),
    clientId: digText(spec, "gwPair", "clientId"),
    asked: steps.findIndex(({ request }) => request === digText(spec, "request")),
    answered: steps.findIndex((step) => step.response === response),
    hasEnded: state === "end",
    hasFailed: [state, response].some((word) => word?.startsWith("error")),
  };
}

/** The part of a path's state that recyclers depend on. */
export type LivePath = Pick<PathState, "path" | "isUp" | "isActive" | "hasNewestKeys">;

export function pathNamed(paths: readonly LivePath[], name: string | undefined): LivePath | undefined {
  return paths.find(({ path }) => deploymentName(path) === name);
}
