import { hash } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import { remembered } from "../../native/values/remembered.ts";
import { dig, digList, pathOf, timestamp, type KubeObject } from "../kube/objects.ts";
import { heartbeatMs, type Publisher } from "../kube/publisher.ts";
import { ofKind, outlineConfig } from "../slices/outline.ts";
import { hubKinds, type HubSource } from "../sources/hub.ts";
import type { LocalCluster } from "../sources/local-cluster.ts";
import type { AppPod, GatewayStatus } from "../status/types.ts";
import { namespacesOf } from "./app-pods.ts";
import { problemsOf, type Snapshot } from "./snapshot.ts";

type Health = "Normal" | "Warning" | "Error";

/** A component that is there only while the slice asks for isolation. */
const unenforcedIsolation = { component: "namespace-isolation", componentHealthStatus: "Error" } as const;

function healthOf(good: number, all: number): Health {
  if (good === all) return "Normal";
  return good > 0 ? "Warning" : "Error";
}

/** Upstream's two gateway components: whether the gateways run, and whether their tunnels are up. */
function componentsOf(
  gateways: readonly GatewayStatus[],
  hasError: boolean,
): { component: string; componentHealthStatus: Health }[] {
  const running = healthOf(gateways.filter(({ paths }) => paths.length > 0).length, gateways.length);
  const carrying = healthOf(
    gateways.filter(({ state }) => state === "up" || state === "degraded").length,
    gateways.length,
  );
  const isWhole = gateways.every(({ state }) => state === "up");
  return [
    { component: "slice-gateway", componentHealthStatus: running === "Normal" && hasError ? "Warning" : running },
    { component: "gateway-tunnel", componentHealthStatus: carrying === "Normal" && !isWhole ? "Warning" : carrying },
  ];
}

/** A list may have thousands, so it is looked through only when it or the hub's object has changed. */
const listedPods = remembered((appPods: AppPod[]) => {
  const entries = appPods.map((pod) => ({
    podName: pod.name,
    podNamespace: pod.namespace,
    ...(pod.podIp === undefined ? {} : { podIp: pod.podIp }),
    nsmIp: pod.address,
    ...(pod.interface === undefined ? {} : { nsmInterface: pod.interface }),
  }));
  return {
    entries,
    digest: hash("sha256", JSON.stringify(entries)),
    isIn: remembered(({ status }: KubeObject) => isDeepStrictEqual(dig(status, "connectedAppPods"), entries)),
  };
});

export function reportSlices(
  snapshot: Snapshot,
  hub: HubSource,
  local: LocalCluster | undefined,
  publisher: Publisher,
): void {
  const { inputs, status } = snapshot;
  // An empty list from a watch that has not synced would wipe the hub's.
  const knowsPods = local?.knowsPods === true;
  const namespaces = local?.objects("core/namespaces") ?? [];
  for (const resource of ofKind(inputs.resources, "WorkerSliceConfig")) {
    const object = resource.namespace === hub.namespace ? hub.object("configs", resource.name) : undefined;
    const slice = status.slices.find(({ name }) => name === outlineConfig(resource).slice);
    if (!object || !slice) continue;

    const hasError = status.problems.some(
      ({ severity, code, object: about }) =>
        code === "peer-unknown" ||
        (about === resource.origin.object && (severity === "error" || code === "beyond-first-block")),
    );
    const gateways = status.gateways.filter((gateway) => gateway.slice === slice.name && gateway.state !== "disabled");
    const isUnisolated = problemsOf(snapshot, resource).some(({ code }) => code === "isolation-unenforced");
    const ours = [...componentsOf(gateways, hasError), ...(isUnisolated ? [unenforcedIsolation] : [])];
    const others = digList(object.status, "sliceHealth", "componentStatuses").filter(
      (entry) => ![...ours, unenforcedIsolation].some(({ component }) => component === dig(entry, "component")),
    );
    const componentStatuses = [...others, ...ours];
    const health = {
      componentStatuses,
      sliceHealthStatus: componentStatuses.every((entry) => dig(entry, "componentHealthStatus") === "Normal")
        ? "Normal"
        : "Warning",
    };
    const listed = knowsPods ? listedPods(slice.appPods) : undefined;
    const pods = listed && {
      connectedAppPods: listed.isIn(object) ? undefined : listed.entries,
      onboardedAppNamespaces: namespacesOf(slice.name, namespaces).map((name) => ({ name })),
    };
    const content = [health, listed?.digest, pods?.onboardedAppNamespaces];
    // A change of pods renews the time too, or its write and the next heartbeat could fall in one minute.
    const sliceHealth = {
      ...health,
      lastUpdated: publisher.stamp(`slice ${resource.name}`, content, heartbeatMs),
    };
    publisher.patch(hub.collections.api, hubKinds.config, object, "/status", { status: { ...pods, sliceHealth } });
  }
}

export function saySlicesStopped({ inputs }: Snapshot, hub: HubSource, signal: AbortSignal): Promise<unknown>[] {
  const names = componentsOf([], false).map(({ component }) => component);
  return ofKind(inputs.resources, "WorkerSliceConfig").flatMap(({ name }) => {
    const held = digList(hub.object("configs", name)?.status, "sliceHealth", "componentStatuses");
    const componentStatuses = held.map((entry) => {
      const component = names.find((ours) => ours === dig(entry, "component"));
      return component ? { component, componentHealthStatus: "Error" } : entry;
    });
    const status = {
      sliceHealth: { componentStatuses, sliceHealthStatus: "Warning", lastUpdated: timestamp(Date.now()) },
    };
    const path = `${pathOf(hubKinds.config, hub.namespace, name)}/status`;
    return held.length > 0 ? hub.collections.api.call("PATCH", path, { status }, signal) : [];
  });
}
