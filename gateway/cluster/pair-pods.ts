import { isDeepStrictEqual } from "node:util";
import { familyOf, parseAddress, type Address } from "../../native/net/address.ts";
import { dig, digList, digText } from "../../native/parsing/dig.ts";
import type { KubeApi } from "../kube/api.ts";
import { Collection } from "../kube/collection.ts";
import type { KubeObject } from "../kube/objects.ts";
import { localKinds } from "./local-cluster.ts";

const chartSelector = "app.kubernetes.io/name=slicegate";
const releaseLabel = "app.kubernetes.io/instance";

/** What is kept of a pod, under `data`. */
interface PodFacts {
  address?: Address;
  /** Its containers have ended for good, and another pod may have its address. */
  hasEnded: boolean;
}

function trim({ metadata: { name, namespace, labels }, status }: KubeObject): KubeObject {
  const written = [digText(status, "podIP"), ...digList(status, "podIPs").map((entry) => digText(entry, "ip"))];
  const addresses = written.flatMap((text) => parseAddress(text ?? "") ?? []);
  const data: PodFacts = {
    address: addresses.find((address) => familyOf(address) === 4) ?? addresses[0],
    hasEnded: ["Succeeded", "Failed"].includes(String(dig(status, "phase"))),
  };
  return { metadata: { name, namespace, labels }, data };
}

function factsOf({ data }: KubeObject): PodFacts {
  return data as PodFacts;
}

/** Watches the pods of the chart's release that this pod is part of. */
export class PairPods {
  /** The other pods' addresses, whether they are ready or not. Undefined until the pods have been listed. */
  partnerAddresses: Address[] | undefined;
  private readonly pods: Collection;

  constructor(
    api: KubeApi,
    private readonly namespace: string,
    private readonly podName: string,
    onChange: () => void,
  ) {
    this.pods = new Collection(api, { kind: localKinds.pod, namespace, labelSelector: chartSelector, trim }, () => {
      const addresses = this.partners.flatMap((pod) => factsOf(pod).address ?? []).sort();
      if (!this.pods.isSynced || isDeepStrictEqual(addresses, this.partnerAddresses)) return;
      this.partnerAddresses = addresses;
      onChange();
    });
  }

  stop(): void {
    this.pods.stop();
  }

  private get own(): KubeObject | undefined {
    return this.pods.items.get(`${this.namespace}/${this.podName}`);
  }

  private get partners(): KubeObject[] {
    const { own } = this;
    const release = own?.metadata.labels?.[releaseLabel];
    if (release === undefined) return [];
    return this.pods.all.filter(
      (pod) => pod !== own && pod.metadata.labels?.[releaseLabel] === release && !factsOf(pod).hasEnded,
    );
  }
}
