import { hostname } from "node:os";
import { derivingKinds } from "../../cnf/sdewan/derived.ts";
import { hostOf } from "../../native/net/address.ts";
import { prefixesOf } from "../../native/net/network.ts";
import { dig, digList, digText } from "../../native/parsing/dig.ts";
import type { Resource } from "../../native/parsing/resource.ts";
import { pathOf, type KubeObject } from "../kube/objects.ts";
import { heartbeatMs, type Publisher } from "../kube/publisher.ts";
import { localKinds, type LocalCluster } from "./local-cluster.ts";
import { generationOf, problemsOf, uidOf, type Snapshot } from "./snapshot.ts";

/** Upstream's one object for all CNFs. */
const cnfStatus = { namespace: "sdewan-system", name: "cnf-status" } as const;

/** Whether the object's status already shows this generation as applied, with no message. */
function isReportedInSync({ status }: KubeObject, resource: Resource): boolean {
  return (
    dig(status, "state") === "In Sync" &&
    dig(status, "appliedGeneration") === generationOf(resource) &&
    digText(status, "appliedTime") !== undefined &&
    dig(status, "message") === undefined
  );
}

/** Writes each SDEWAN resource's status. */
function reportResources(snapshot: Snapshot, local: LocalCluster, publisher: Publisher): void {
  const resources = new Map(snapshot.inputs.resources.map((resource) => [uidOf(resource), resource]));
  // A kernel error cannot be traced to one resource, so no resource counts as applied while it lasts.
  const unapplied = snapshot.status.ready ? undefined : "The gateway has not applied its configuration.";
  for (const { selection, items } of local.collections
    .under("inputs/")
    .filter((collection) => collection.selection.labelSelector)) {
    for (const object of items.values()) {
      const resource = resources.get(object.metadata.uid);
      if (!resource) continue;
      const problems = problemsOf(snapshot, resource);
      const message =
        problems
          .map((one) => one.message)
          .join(" ")
          .slice(0, 2000) ||
        (unapplied ?? null);
      if (derivingKinds.includes(resource.kind)) {
        const derived = snapshot.site.derivedStatuses.get(resource.key);
        const status = { ...derived, message: message ?? derived?.message ?? null };
        publisher.patch(local.collections.api, selection.kind, object, "/status", { status });
        continue;
      }
      const isApplied = !unapplied && problems.every(({ severity }) => severity !== "error");
      if (isApplied && problems.length === 0 && isReportedInSync(object, resource)) continue;
      const appliedGeneration = generationOf(resource);
      const time =
        dig(object.status, "appliedGeneration") === appliedGeneration
          ? digText(object.status, "appliedTime")
          : undefined;
      const stamp = publisher.stamp(resource.key, [appliedGeneration, isApplied], Infinity);
      const status = {
        state: isApplied ? "In Sync" : "Trying to apply",
        message,
        // After a refused edit, `appliedGeneration` keeps naming the generation that still runs.
        ...(isApplied ? { appliedGeneration, appliedTime: time ?? stamp } : {}),
      };
      publisher.patch(local.collections.api, selection.kind, object, "/status", { status });
    }
  }
}

/** Writes this gateway's entry in the shared CNFStatus, and creates that object if it is missing. */
function reportCnf({ site, status, network }: Snapshot, local: LocalCluster, publisher: Publisher): void {
  const collection = local.collections.get("cnfstatuses");
  if (!collection?.isInstalled) return;
  const { api } = local.collections;
  const { kind, apiVersion } = localKinds.cnfStatus;
  const object = collection.all.find(({ metadata }) => metadata.name === cnfStatus.name);
  if (!object) {
    const body = { apiVersion, kind, metadata: cnfStatus, spec: {} };
    return publisher.send(
      api,
      "POST",
      pathOf(localKinds.cnfStatus, cnfStatus.namespace),
      `${kind}/${cnfStatus.name}`,
      body,
    );
  }
  const clusterDevice = network.defaultRoutes[0]?.device;
  const interfaces = Object.fromEntries(status.wans.map(({ name, state }) => [name, { status: state }]));
  const ours = {
    name: hostname(),
    namespace: local.namespace,
    purpose: site.purpose,
    ip: prefixesOf(clusterDevice && network.devices.get(clusterDevice), 4).map(hostOf)[0],
    // In the shape of the CNF's own status modules.
    status: JSON.stringify([{ name: "wan", status: { interfaces } }]),
  };
  // One pod serves a purpose, so an entry of ours under another name is that of the pod before this one.
  const isOurs = (entry: unknown): boolean =>
    dig(entry, "purpose") === site.purpose && dig(entry, "namespace") === local.namespace;
  const entries = digList(object.status, "information");
  const place = entries.findIndex(isOurs);
  const information = entries.filter((entry) => !isOurs(entry)).toSpliced(place < 0 ? entries.length : place, 0, ours);
  // All gateways write this object. To keep writes rare, move its time only when our entry changes, or every tenth
  // heartbeat.
  const stamp = publisher.stamp("cnf-status", ours, 10 * heartbeatMs);
  const currentTime = digText(object.status, "appliedTime") ?? "";
  publisher.patch(api, localKinds.cnfStatus, object, "/status", {
    status: { information, appliedTime: currentTime > stamp ? currentTime : stamp },
  });
}

/** Writes the statuses that upstream's SDEWAN controller would: each resource's, and the CNFStatus. */
export function reportSdewan(snapshot: Snapshot, local: LocalCluster, publisher: Publisher): void {
  reportResources(snapshot, local, publisher);
  reportCnf(snapshot, local, publisher);
}
