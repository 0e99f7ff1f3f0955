// What the hub is told of one gateway.
import type { Problem } from "../../native/errors/problem.ts";
import { dig, digList, digText } from "../../native/parsing/dig.ts";
import { jsonAnnotation, timestamp, type KubeObject } from "../kube/objects.ts";
import type { GatewayStatus, Status } from "../status/types.ts";

export const statusAnnotation = "slicegate/status";

interface Condition {
  type: "Accepted" | "Ready";
  status: "True" | "False";
  reason: string;
  message: string;
  observedGeneration: number;
  lastTransitionTime: string;
}

export interface GatewayReport {
  state: GatewayStatus["state"] | "stopped";
  observedGeneration: number;
  peer: string | null;
  activeWan: string | null;
  conditions: Condition[];
  /** Without round-trip times or counters: they change all the time, and each change would be a write. */
  paths: { id: number; state: string; active: boolean; wan?: string }[];
  wans: { name: string; state: string }[];
  problems: string[];
}

function asReason(words: string): string {
  return words.replace(/(?:^|-)(\w)/g, (_, letter: string) => letter.toUpperCase());
}

/**
 * Builds a gateway's report. `previous` is the report before it: a condition whose status is unchanged keeps its
 * `lastTransitionTime` from there.
 */
export function buildGatewayReport(
  gateway: GatewayStatus | (Omit<GatewayStatus, "state"> & { state: "stopped" }),
  { wans }: Status,
  problems: readonly Problem[],
  observedGeneration: number,
  previous: unknown,
): GatewayReport {
  const { state, peer = null, paths, reason = "" } = gateway;
  const refusal = problems.find(({ severity, code }) => severity === "error" && code !== "secret-missing");
  const condition = (type: Condition["type"], holds: boolean, why: string, message: string): Condition => {
    const status = holds ? "True" : "False";
    const before = digList(previous, "conditions").find(
      (one) => dig(one, "type") === type && dig(one, "status") === status,
    );
    return {
      type,
      status,
      reason: asReason(why),
      message: message.slice(0, 1000),
      observedGeneration,
      lastTransitionTime: digText(before, "lastTransitionTime") ?? timestamp(Date.now()),
    };
  };
  return {
    state,
    observedGeneration,
    peer,
    activeWan: paths.find(({ active }) => active)?.wan ?? null,
    conditions: [
      condition("Accepted", !refusal, refusal?.code ?? "valid", refusal?.message ?? ""),
      condition("Ready", state === "up" || state === "degraded", state, reason),
    ],
    paths: paths.map(({ id, state: pathState, active, wan }) => ({ id, state: pathState, active, wan })),
    wans: wans.map(({ name, state: wanState }) => ({ name, state: wanState })),
    problems: [...new Set(problems.map(({ code }) => code))],
  };
}

/**
 * The status fields by which KubeSlice's controller learns that a hub-and-spoke slice has converged. A gateway is
 * connected while any one of its paths is up.
 */
export function connectionStatus({ state, conditions }: GatewayReport): object {
  const ready = conditions.find(({ type }) => type === "Ready");
  const isConnected = ready?.status === "True";
  const otherwise = state === "pending" ? "Pending" : "NotConnected";
  return {
    connectionState: isConnected ? "Connected" : otherwise,
    reason: isConnected ? "TunnelEstablished" : ready?.reason,
    // null removes the last failure's message.
    message: isConnected || !ready?.message ? null : ready.message,
    lastTransitionTime: ready?.lastTransitionTime,
  };
}

export function publishedReport(object: KubeObject): unknown {
  return jsonAnnotation(object, statusAnnotation);
}

/**
 * The Kubernetes Event for the change between two reports, if any. A gateway that has not been up yet gets no
 * GatewayDown.
 */
export function eventFor(
  before: GatewayReport | undefined,
  now: GatewayReport,
): { type: "Normal" | "Warning"; reason: string; message: string } | undefined {
  const [wasAccepted, wasReady] = before?.conditions ?? [];
  const [accepted, ready] = now.conditions;
  if (accepted?.status === "False" && accepted.message !== wasAccepted?.message)
    return { type: "Warning", reason: "GatewayRefused", message: accepted.message };
  if (ready?.status === (wasReady?.status ?? "False")) return undefined;
  if (ready?.status === "True")
    return { type: "Normal", reason: "GatewayUp", message: `The tunnel to ${now.peer ?? "the peer"} is up.` };
  return {
    type: "Warning",
    reason: "GatewayDown",
    message: `The tunnel to ${now.peer ?? "the peer"} is down: ${ready?.message ?? ""}.`,
  };
}
