import { dig, digList, digText } from "../../native/parsing/dig.ts";
import type { Resource } from "../../native/parsing/resource.ts";
import type { LocalCluster } from "../cluster/local-cluster.ts";
import type { Snapshot } from "../cluster/snapshot.ts";
import { pathOf, timestamp } from "../kube/objects.ts";
import { heartbeatMs, type Publisher } from "../kube/publisher.ts";
import { ofKind, summarizeConfig } from "../slices/summary.ts";
import type { GatewayStatus } from "../status/types.ts";
import { hubKinds, type HubSource } from "./hub-source.ts";
import { onboardedNamespaces } from "./namespaces.ts";
import type { PodLists } from "./pod-lists.ts";

type Health = "Normal" | "Warning" | "Error";

interface Component {
  component: string;
  componentHealthStatus: Health;
}

/** A component that is there only while the slice asks for isolation. */
const isolationComponent = "namespace-isolation";
/**
 * The components that we replace: our own, and those of upstream's operator, which go stale once it is removed. Other
 * programs' components are kept.
 */
const workerComponents = [
  "slice-gateway",
  "gateway-tunnel",
  isolationComponent,
  "dns",
  "slice-router",
  "egress",
  "ingress",
];

function healthOf(good: number, all: number): Health {
  if (good === all) return "Normal";
  return good > 0 ? "Warning" : "Error";
}

/** Upstream's two gateway components: whether the gateways run, and whether their tunnels are up. */
function componentsOf(gateways: readonly GatewayStatus[], hasError: boolean): Component[] {
  const running = healthOf(gateways.filter(({ paths }) => paths.length > 0).length, gateways.length);
  const carrying = healthOf(
    gateways.filter(({ state }) => state === "up" || state === "degraded").length,
    gateways.length,
  );
  const areAllUp = gateways.every(({ state }) => state === "up");
  return [
    { component: "slice-gateway", componentHealthStatus: running === "Normal" && hasError ? "Warning" : running },
    { component: "gateway-tunnel", componentHealthStatus: carrying === "Normal" && !areAllUp ? "Warning" : carrying },
  ];
}

/**
 * Our health components for a slice. A slice without a network has no gateway components. In one that does not run,
 * both are `Error`.
 */
function ownComponents(snapshot: Snapshot, resource: Resource, runs: boolean): Component[] {
  const { status } = snapshot;
  const { slice, hasNetwork } = summarizeConfig(resource);
  const group = snapshot.site.namespaceGroups.find((one) => one.slice === slice);
  const isUnenforced =
    !snapshot.inputs.hasClusterApi ||
    status.problems.some(
      ({ code, object, namespace }) =>
        code === "isolation-unenforced" && group?.members.includes(namespace ?? object.replace("Namespace/", "")),
    );
  const isolation: Component[] = group?.isIsolated
    ? [{ component: isolationComponent, componentHealthStatus: isUnenforced ? "Error" : "Normal" }]
    : [];
  if (!hasNetwork) return isolation;
  if (!runs) return componentsOf([], false).map(({ component }) => ({ component, componentHealthStatus: "Error" }));
  const hasError = status.problems.some(
    ({ severity, code, object: about }) =>
      code === "peer-unknown" ||
      (about === resource.origin.object && (severity === "error" || code === "beyond-first-block")),
  );
  const gateways = status.gateways.filter((gateway) => gateway.slice === slice && gateway.state !== "disabled");
  return [...componentsOf(gateways, hasError), ...isolation];
}

/** Writes each WorkerSliceConfig's status: its health, app pods and onboarded namespaces. */
export function reportSlices(
  snapshot: Snapshot,
  hub: HubSource,
  local: LocalCluster | undefined,
  publisher: Publisher,
  podLists: PodLists,
): void {
  const { inputs, status } = snapshot;
  // An empty list from a watch that has not synced would wipe the hub's.
  const namespaces = local?.knowsPods ? local.objects("core/namespaces") : undefined;
  for (const resource of ofKind(inputs.resources, "WorkerSliceConfig")) {
    const object = resource.namespace === hub.namespace ? hub.object("configs", resource.name) : undefined;
    if (!object) continue;
    const slice = status.slices.find(({ name }) => name === summarizeConfig(resource).slice);
    const ours = ownComponents(snapshot, resource, slice !== undefined);
    const others = digList(object.status, "sliceHealth", "componentStatuses").filter(
      (entry) => !workerComponents.includes(digText(entry, "component") ?? ""),
    );
    const componentStatuses = [...others, ...ours];
    const health = {
      componentStatuses,
      sliceHealthStatus: componentStatuses.every((entry) => dig(entry, "componentHealthStatus") === "Normal")
        ? "Normal"
        : "Warning",
    };
    const listed = namespaces && podLists.compare(slice?.appPods, object);
    const pods = {
      connectedAppPods: listed?.isOnHub ? undefined : listed?.entries,
      onboardedAppNamespaces: onboardedNamespaces(object, namespaces),
    };
    const content = [health, listed?.digest, pods.onboardedAppNamespaces];
    // A change of pods renews the time too, or its write and the next heartbeat could fall in one minute.
    const sliceHealth = {
      ...health,
      lastUpdated: publisher.stamp(`slice ${resource.name}`, content, heartbeatMs),
    };
    publisher.patch(hub.collections.api, hubKinds.config, object, "/status", { status: { ...pods, sliceHealth } });
  }
  podLists.endRound();
}

/** Sets each slice's gateway components to `Error`, at shutdown. Returns the writes in flight. */
export function reportSlicesStopped({ inputs }: Snapshot, hub: HubSource, signal: AbortSignal): Promise<unknown>[] {
  const names = componentsOf([], false).map(({ component }) => component);
  return ofKind(inputs.resources, "WorkerSliceConfig").flatMap(({ name }) => {
    const current = digList(hub.object("configs", name)?.status, "sliceHealth", "componentStatuses");
    const componentStatuses = current.map((entry) => {
      const component = names.find((ours) => ours === dig(entry, "component"));
      return component ? { component, componentHealthStatus: "Error" } : entry;
    });
    const status = {
      sliceHealth: { componentStatuses, sliceHealthStatus: "Warning", lastUpdated: timestamp(Date.now()) },
    };
    const path = `${pathOf(hubKinds.config, hub.namespace, name)}/status`;
    return current.length > 0 ? hub.collections.api.call("PATCH", path, { status }, signal) : [];
  });
}
