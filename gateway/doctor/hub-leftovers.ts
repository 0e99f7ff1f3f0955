// Finds objects that block the hub's controller and that the daemon does not clear, usually because they are another
// cluster's.
import { isMapping } from "../../native/parsing/conform.ts";
import { dig, digList, digText } from "../../native/parsing/dig.ts";
import { hubKinds, isOfCluster } from "../hub/hub-source.ts";
import { admitsNamespace } from "../hub/namespaces.ts";
import { isMapped, staleEntries } from "../hub/stale-entries.ts";
import { finalizedKinds, isOperatorsExport, operatorFinalizers } from "../hub/takeover.ts";
import type { KubeApi } from "../kube/api.ts";
import type { KubeObject } from "../kube/objects.ts";
import { findingsOf, listed, type Finding } from "./finding.ts";
import { finalizerRemoval, kubectl, listObjects, resourceName } from "./listing.ts";

const kinds = [...finalizedKinds, "serviceExport", "rotation"] as const;

/** The project's objects. A kind that the hub lacks or refuses is absent. */
export type Project = Partial<Record<(typeof kinds)[number], KubeObject[]>>;

/** A rotation takes a few minutes if every worker runs. */
const stalledAfterMs = 15 * 60_000;

export async function readProject(api: KubeApi, namespace: string): Promise<Project> {
  const lists = kinds.map(async (kind) => [kind, await listObjects(api, hubKinds[kind], namespace)] as const);
  return Object.fromEntries(await Promise.all(lists));
}

export function configOf({ config }: Project, slice: string | undefined, cluster: string): KubeObject | undefined {
  return config?.find((one) => digText(one.spec, "sliceName") === slice && isOfCluster("config", one, cluster));
}

function statusPatch(kind: "config" | "rotation", { metadata }: KubeObject, status: object): string {
  const flags = ["--subresource", "status", "--type", "merge", "-p", JSON.stringify({ status })];
  return kubectl(metadata.namespace, "patch", resourceName(hubKinds[kind]), metadata.name, ...flags);
}

/**
 * Reports the operator's finalizers. Another cluster may still run the operator, so its objects count only once they
 * are being deleted.
 */
function heldByFinalizers(project: Project, cluster: string | undefined): Finding[] {
  const held = finalizedKinds.flatMap((kind) =>
    (project[kind] ?? [])
      .filter(({ metadata }) => metadata.finalizers?.includes(operatorFinalizers[kind]))
      .filter(
        (object) => object.metadata.deletionTimestamp !== undefined || (cluster && isOfCluster(kind, object, cluster)),
      )
      .map((object) => ({ kind, object })),
  );
  if (held.length === 0) return [];
  const names = held.map(({ kind, object }) => `${hubKinds[kind].kind}/${object.metadata.name}`);
  return [
    findingsOf("hub", "finalizers").warning(
      `A finalizer of KubeSlice's worker operator holds up the deletion of ${listed(names)}.`,
      "A daemon takes its own cluster's off when it runs. Where no operator or daemon will, run on the hub:",
      held.map(({ kind, object }) => finalizerRemoval(hubKinds[kind], object, operatorFinalizers[kind])),
    ),
  ];
}

function unfinishedRotation(rotation: KubeObject, nowMs: number): Finding[] {
  const { warning } = findingsOf("hub", `rotation ${rotation.metadata.name}`);
  const entries = dig(rotation.status, "currentRotationState");
  const createdMs = Date.parse(digText(rotation.spec, "certificateCreationTime") ?? "");
  const isComplete = (name: string): boolean => dig(entries, name, "status") === "COMPLETE";
  const isBehind = (name: string): boolean =>
    Date.parse(digText(entries, name, "lastUpdatedTimestamp") ?? "") < createdMs;
  const stale = staleEntries(rotation).filter((name) => !isComplete(name));
  const stalled = Object.keys(isMapping(entries) ? entries : {}).filter(
    (name) => nowMs - createdMs > stalledAfterMs && isMapped(rotation, name) && (!isComplete(name) || isBehind(name)),
  );
  const findings: Finding[] = [];
  if (stale.length > 0)
    findings.push(
      warning(
        `The controller refuses renewBefore, as it waits for gateways that have left the slice: ${listed(stale)}.`,
        "Drop their entries. Run on the hub:",
        [
          statusPatch("rotation", rotation, {
            currentRotationState: Object.fromEntries(stale.map((name) => [name, null])),
          }),
        ],
      ),
    );
  if (stalled.length > 0)
    findings.push(
      warning(
        `It began at ${new Date(createdMs).toISOString()} and is not finished for ${listed(stalled)}. They may still run on keys that the hub no longer has.`,
        "Start the worker of each of those clusters, or remove the cluster from the slice. Move none of them to slicegate before it has finished.",
      ),
    );
  return findings;
}

function unfinishedOffboarding(config: KubeObject): Finding[] {
  const held = digList(config.status, "onboardedAppNamespaces").flatMap((entry) => digText(entry, "name") ?? []);
  const left = held.filter((name) => !admitsNamespace(config, name));
  if (left.length === 0) return [];
  const onboardedAppNamespaces = held.filter((name) => !left.includes(name)).map((name) => ({ name }));
  return [
    findingsOf("hub", `slice ${config.metadata.name}`).warning(
      `Its worker has not let go of the offboarded ${listed(left)}, so the slice cannot be deleted.`,
      "Start that cluster's worker or, if it is gone, run on the hub:",
      [statusPatch("config", config, { onboardedAppNamespaces })],
    ),
  ];
}

function strandedExports(project: Project): Finding[] {
  const stranded = (project.serviceExport ?? []).filter((exported) => {
    const { metadata, spec } = exported;
    const config = configOf(project, digText(spec, "sliceName"), digText(spec, "sourceCluster") ?? "");
    if (metadata.deletionTimestamp || !project.config) return false;
    return !config || (isOperatorsExport(exported) && !admitsNamespace(config, digText(spec, "serviceNamespace")));
  });
  const names = stranded.map(({ metadata }) => metadata.name);
  if (names.length === 0) return [];
  return [
    findingsOf("hub", "exports").warning(
      `The namespace or the cluster of ${listed(names)} has left its slice, which cannot be deleted while a ServiceExportConfig remains.`,
      "Delete them. Run on the hub:",
      [kubectl(stranded[0]?.metadata.namespace, "delete", resourceName(hubKinds.serviceExport), ...names)],
    ),
  ];
}

/**
 * Warns of leftover finalizers, unfinished rotations, unfinished offboarding and stranded exports. `cluster` is this
 * cluster's name, or undefined if that is in doubt.
 */
export function hubLeftovers(project: Project, cluster: string | undefined, nowMs: number): Finding[] {
  return [
    ...heldByFinalizers(project, cluster),
    ...(project.rotation ?? []).flatMap((rotation) => unfinishedRotation(rotation, nowMs)),
    ...(project.config ?? []).flatMap(unfinishedOffboarding),
    ...strandedExports(project),
  ];
}
