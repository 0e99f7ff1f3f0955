// Clears what upstream's worker operator left on this cluster's objects. It never writes to another cluster's.
import { problem, type Problem } from "../../native/errors/problem.ts";
import { digList, digText } from "../../native/parsing/dig.ts";
import type { LocalCluster } from "../cluster/local-cluster.ts";
import type { Snapshot } from "../cluster/snapshot.ts";
import { pathOf, type KubeObject } from "../kube/objects.ts";
import type { Publisher } from "../kube/publisher.ts";
import { hubKinds, type HubSource } from "./hub-source.ts";
import { admitsNamespace } from "./namespaces.ts";

/** The finalizers of upstream's operator, by kind. The controller waits 3 minutes for each, and 10 for a Cluster's. */
export const operatorFinalizers = {
  cluster: "worker.kubeslice.io/cluster-deregister-finalizer",
  config: "controller.kubeslice.io/hubSpokeSlice-finalizer",
  gateway: "controller.kubeslice.io/sliceGw-finalizer",
  serviceImport: "controller.kubeslice.io/hubWorkerServiceImport-finalizer",
} as const;
export const finalizedKinds = Object.keys(operatorFinalizers) as (keyof typeof operatorFinalizers)[];

/**
 * The operator counts as running for this long after a finalizer came back. It restores one at once, and we remove it
 * again within 30 s.
 */
const operatorQuietMs = 120_000;
/** No export is deleted for this long after a finalizer was seen, so that an operator that runs can show itself. */
const operatorAnswerMs = 10_000;
/** A deletion cannot be undone, and a pod may be restarting or a setting mistyped. So an export must be unused this long. */
const unusedExportMs = 10 * 60_000;

/** Whether a ServiceExportConfig is named as the operator names them. Any other was written by a person. */
export function isOperatorsExport({ metadata, spec }: KubeObject): boolean {
  const parts = ["serviceName", "serviceNamespace", "sourceCluster"].map((key) => digText(spec, key));
  return metadata.name === parts.join("-");
}

/** Removes the operator's finalizers and unused service exports, and notices if the operator still runs. */
export class Takeover {
  /** The uids of the objects that we have taken a finalizer off. */
  private readonly cleared = new Set<unknown>();
  private finalizerReturnedMs = -Infinity;
  private finalizerSeenMs = -Infinity;
  /** By uid, since when each export has been unused without a break. */
  private unusedSinceMs = new Map<unknown, number>();

  constructor(
    private readonly hub: HubSource,
    private readonly local: LocalCluster | undefined,
    private readonly publisher: Publisher,
    private readonly scheduleRound: (delayMs: number) => void,
  ) {}

  get problems(): Problem[] {
    const { cluster, namespace } = this.hub;
    const message = `KubeSlice's worker operator still runs for ${cluster}: its finalizers come back. Stop it, or the two overwrite each other's ports and health.`;
    return this.isOperatorRunning
      ? [problem("operator-running", { object: `Cluster/${cluster}`, namespace }, message)]
      : [];
  }

  round(snapshot: Snapshot, nowMs: number = performance.now()): void {
    this.removeFinalizers();
    const dueMs = Math.max(this.finalizerSeenMs + operatorAnswerMs, this.finalizerReturnedMs + operatorQuietMs);
    const exports = this.hub
      .own("serviceExport")
      .map((object) => ({ ...object.metadata, use: this.useOf(object, snapshot) }));
    this.unusedSinceMs = new Map(
      exports.filter(({ use }) => use === "unused").map(({ uid }) => [uid, this.unusedSinceMs.get(uid) ?? nowMs]),
    );
    if (dueMs > nowMs) return this.scheduleRound(dueMs - nowMs);
    const { api } = this.hub.collections;
    for (const { name, uid, use } of exports) {
      if (use !== "offboarded" && nowMs - (this.unusedSinceMs.get(uid) ?? nowMs) < unusedExportMs) continue;
      const path = pathOf(hubKinds.serviceExport, this.hub.namespace, name);
      this.publisher.send(api, "DELETE", path, `${hubKinds.serviceExport.kind}/${name}`);
    }
  }

  private get isOperatorRunning(): boolean {
    return performance.now() - this.finalizerReturnedMs < operatorQuietMs;
  }

  /** Includes objects that are being deleted, as those are the ones that a finalizer blocks. */
  private removeFinalizers(): void {
    const { hub, publisher } = this;
    for (const kind of finalizedKinds) {
      for (const object of hub.own(kind)) {
        const { uid, finalizers: current = [] } = object.metadata;
        const finalizers = current.filter((name) => name !== operatorFinalizers[kind]);
        if (finalizers.length === current.length) continue;
        this.finalizerSeenMs = performance.now();
        const patch = { metadata: { finalizers } };
        publisher.patch(hub.collections.api, hubKinds[kind], object, "", patch, {
          name: "finalizers",
          onWritten: () => {
            if (this.cleared.has(uid)) this.finalizerReturnedMs = performance.now();
            this.cleared.add(uid);
          },
        });
      }
    }
  }

  /**
   * Classifies a ServiceExportConfig. It is "unused" if its slice is gone, or no app pod or `expose` entry has one of
   * its addresses; "offboarded" if its namespace has left the slice; and "kept" otherwise, or when in doubt.
   * A leftover export blocks the deletion of its slice, and makes peers' DNS answer with the addresses of pods that are
   * gone.
   */
  private useOf(exported: KubeObject, { inputs, status }: Snapshot): "kept" | "unused" | "offboarded" {
    const { metadata, spec } = exported;
    const name = digText(spec, "sliceName") ?? "";
    if (metadata.deletionTimestamp || !isOperatorsExport(exported) || !this.hub.isSynced) return "kept";
    const config = this.hub.own("config").find((one) => digText(one.spec, "sliceName") === name);
    if (!config) return "unused";
    if (!admitsNamespace(config, digText(spec, "serviceNamespace"))) return "offboarded";
    const slice = status.slices.find((one) => one.name === name);
    if (!slice || !this.local?.knowsPods) return "kept";
    const served = [...slice.appPods, ...(inputs.settings.slices.get(name)?.expose ?? [])];
    const addresses = digList(spec, "serviceDiscoveryEndpoints").map((endpoint) => digText(endpoint, "nsmIp"));
    return served.some(({ address }) => address !== undefined && addresses.includes(address)) ? "kept" : "unused";
  }
}
