// What all of the Services that lead to this pod have in common.
import { problem, type Problem, type Subject } from "../../native/errors/problem.ts";
import { isMapping } from "../../native/parsing/conform.ts";
import { dig, digList } from "../../native/parsing/dig.ts";
import { pathOf, type KubeObject } from "../kube/objects.ts";
import type { Publisher } from "../kube/publisher.ts";
import { localKinds, type LocalCluster } from "./local-cluster.ts";
import { nameLabel, releaseLabel, roleLabel } from "./pair-pods.ts";
import type { Snapshot } from "./snapshot.ts";

export const sliceOwnerLabel = "slicegate/slice";
/** These differ between a pod and its replacement. */
const revisionLabels = ["pod-template-hash", "controller-revision-hash", "pod-template-generation"];

/** In a pair it selects whichever pod is active, also while the two are of different revisions. */
function selectorFor(podLabels: ReadonlyMap<string, string>): Record<string, string> {
  const labels = [...podLabels];
  if (!podLabels.has(roleLabel)) return Object.fromEntries(labels.filter(([key]) => !revisionLabels.includes(key)));
  return {
    ...Object.fromEntries(labels.filter(([key]) => [nameLabel, releaseLabel].includes(key))),
    [roleLabel]: "active",
  };
}

/** Writes Services that select this pod. An instance serves one reporting round. */
export class PodServices {
  readonly problems: Problem[] = [];
  private readonly selector: Record<string, string>;

  constructor(
    private readonly snapshot: Snapshot,
    private readonly local: LocalCluster,
    private readonly publisher: Publisher,
  ) {
    this.selector = selectorFor(snapshot.inputs.podLabels);
  }

  /** Whether the pod's labels are known. If not, adds a problem whose message starts with `why`. */
  canSelectPod(subject: Subject, why: string): boolean {
    if (Object.keys(this.selector).length > 0) return true;
    const message = `${why} needs a Service, which needs the pod's labels. Add metadata.labels to the downwardAPI volume, as the file labels.`;
    this.problems.push(problem("service-impossible", subject, message));
    return false;
  }

  /** Creates the Service, or patches it if `existing` is given. `annotations` is a merge patch: null removes a key. */
  put(
    name: string,
    { labels, annotations }: { labels: object; annotations?: object },
    spec: object,
    existing: KubeObject | undefined,
  ): void {
    const { selector, publisher } = this;
    const { namespace, collections, owner } = this.local;
    const owned = { ownerReferences: owner && [owner] };
    // A gateway stays active when the control plane loses its node, and Kubernetes then calls its pod not ready.
    const publishNotReadyAddresses = roleLabel in selector || null;
    if (!existing) {
      const initialAnnotations = Object.entries(annotations ?? {}).filter(([, value]) => value !== null);
      const body = {
        apiVersion: "v1",
        kind: "Service",
        metadata: { name, labels, annotations: Object.fromEntries(initialAnnotations), ...owned },
        // Tunnels and slices are IPv4, whichever family the cluster prefers.
        spec: { ...spec, selector, publishNotReadyAddresses, ipFamilies: ["IPv4"] },
      };
      return publisher.send(collections.api, "POST", pathOf(localKinds.service, namespace), `Service/${name}`, body);
    }
    // A Service's first family cannot change. This one has never worked, and the next round makes it again.
    if (digList(existing.spec, "ipFamilies").join() === "IPv6") return this.remove(existing);
    // A merge patch would keep a label that the pod no longer has, and the Service would select nothing.
    const former = dig(existing.spec, "selector");
    const dropped = Object.fromEntries(Object.keys(isMapping(former) ? former : {}).map((key) => [key, null]));
    publisher.patch(collections.api, localKinds.service, existing, "", {
      metadata: { annotations, ...owned },
      spec: { ...spec, selector: { ...dropped, ...selector }, publishNotReadyAddresses },
    });
  }

  /** Deletes the `services` that are not in `wanted`, except those of slices that `onlySlices` leaves to other pods. */
  removeAllBut(wanted: ReadonlySet<string>, services: readonly KubeObject[]): void {
    const { onlySlices } = this.snapshot.inputs.settings;
    for (const service of services) {
      const { name, labels } = service.metadata;
      if (!wanted.has(name) && onlySlices?.includes(labels?.[sliceOwnerLabel] ?? "") !== false) this.remove(service);
    }
  }

  private remove({ metadata: { name, namespace } }: KubeObject): void {
    const path = pathOf(localKinds.service, namespace, name);
    this.publisher.send(this.local.collections.api, "DELETE", path, `Service/${name}`);
  }
}
