import { familyOf, parseAddress, type Address } from "../../native/net/address.ts";
import { dig, digList, digText } from "../../native/parsing/dig.ts";
import type { KubeApi } from "../kube/api.ts";
import { Collection } from "../kube/collection.ts";
import type { KubeObject } from "../kube/objects.ts";
import { localKinds } from "./local-cluster.ts";

export const nameLabel = "app.kubernetes.io/name";
export const releaseLabel = "app.kubernetes.io/instance";
/** The chart gives each pod of a pair this label, as `standby`. The Services select the pod on which it is `active`. */
export const roleLabel = "slicegate/role";

/** One of the release's pods. */
export interface PairPod {
  name: string;
  resourceVersion?: string;
  address?: Address;
  /** Its `roleLabel`. A pod of one replica has none, and knows of no partner. */
  role?: string;
  isReady: boolean;
  /** Present once it is being deleted. */
  graceSeconds?: number;
}

function trim({ metadata, status }: KubeObject): KubeObject {
  const { name, namespace, labels, resourceVersion } = metadata;
  const written = [digText(status, "podIP"), ...digList(status, "podIPs").map((entry) => digText(entry, "ip"))];
  const addresses = written.flatMap((text) => parseAddress(text ?? "") ?? []);
  const isReady = (condition: unknown): boolean =>
    dig(condition, "type") === "Ready" && dig(condition, "status") === "True";
  const pod: PairPod = {
    name,
    resourceVersion,
    address: addresses.find((address) => familyOf(address) === 4) ?? addresses[0],
    role: labels?.[roleLabel],
    isReady: digList(status, "conditions").some(isReady),
    graceSeconds: metadata.deletionTimestamp ? Number(dig(metadata, "deletionGracePeriodSeconds") ?? 0) : undefined,
  };
  // Another pod may have the address of one whose containers have ended for good.
  const hasEnded = ["Succeeded", "Failed"].includes(String(dig(status, "phase")));
  return { metadata: { name, namespace, labels }, data: hasEnded ? undefined : pod };
}

/** Watches the pods of the chart's release that this pod is part of. */
export class PairPods {
  private readonly pods: Collection;

  constructor(
    readonly api: KubeApi,
    readonly namespace: string,
    private readonly podName: string,
    onChange: () => void,
  ) {
    const labelSelector = `${nameLabel}=slicegate`;
    this.pods = new Collection(api, { kind: localKinds.pod, namespace, labelSelector, trim }, onChange);
  }

  /** Undefined until the pods have been listed. */
  get own(): PairPod | undefined {
    return this.ownObject?.data as PairPod | undefined;
  }

  /** The other pods, also those that are not ready or are being deleted. Undefined until they have been listed. */
  get others(): PairPod[] | undefined {
    const { ownObject, pods } = this;
    const release = ownObject?.metadata.labels?.[releaseLabel];
    if (!pods.isSynced) return undefined;
    if (release === undefined) return [];
    return pods.all.flatMap((pod) =>
      pod !== ownObject && pod.metadata.labels?.[releaseLabel] === release && pod.data ? (pod.data as PairPod) : [],
    );
  }

  stop(): void {
    this.pods.stop();
  }

  private get ownObject(): KubeObject | undefined {
    return this.pods.items.get(`${this.namespace}/${this.podName}`);
  }
}
