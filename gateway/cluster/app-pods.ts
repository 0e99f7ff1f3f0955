import { readPodDevices, type PodDevice } from "../../cnf/annotations/pod-devices.ts";
import { distinct } from "../../native/collections/diff.ts";
import { contains, hostOf, parseAddress, parsePrefix, type Address, type Prefix } from "../../native/net/address.ts";
import { isMapping } from "../../native/parsing/conform.ts";
import { dig, digList, digText } from "../../native/parsing/dig.ts";
import { limits } from "../../native/parsing/limits.ts";
import { jsonAnnotation, keyOf, type KubeObject } from "../kube/objects.ts";
import type { Slice } from "../slices/model.ts";
import type { AppPod } from "../status/types.ts";

export const sliceLabel = "kubeslice.io/slice";

interface Attachment {
  address: Address;
  device?: string;
}

export function attachmentsOf(pod: KubeObject): Attachment[] {
  const { labels, annotations = {} } = pod.metadata;
  const nsm = parseAddress(labels?.["kubeslice.io/nsmIP"] ?? "");
  const written = Object.entries(annotations).map(([key, value = ""]) => [key, { value, line: 0 }] as const);
  // The CNI's status annotations take priority over the request annotations. KubeVirt's launcher pods have both, like
  // any other pod.
  const devicesIn = (keys: RegExp): PodDevice[] =>
    readPodDevices(new Map(written.filter(([key]) => keys.test(key))), "").value ?? [];
  const attached = devicesIn(/\/(networks?-status|ovnInterfaces)$/);
  const requested = devicesIn(/\/(networks|nfn-network)$/);
  const ovnKubernetes = jsonAnnotation(pod, "k8s.ovn.org/pod-networks");
  const prefixes = Object.values(isMapping(ovnKubernetes) ? ovnKubernetes : {}).flatMap((network) =>
    digList(network, "ip_addresses"),
  );
  return [
    ...(nsm ? [{ address: nsm, device: "nsm0" }] : []),
    ...[...attached, ...requested].flatMap(({ name, addresses }) =>
      addresses.map((address) => ({ address, device: name })),
    ),
    ...prefixes
      .flatMap((text) => parsePrefix(digText(text) ?? "") ?? [])
      .map((prefix) => ({ address: hostOf(prefix) })),
  ];
}

/**
 * Reduces a pod to its name, slice label and IP, to save memory. `data` lists its attachments, and is empty unless it
 * is a running app pod.
 */
export function trimPod(pod: KubeObject): KubeObject {
  const { name, namespace, labels = {}, deletionTimestamp } = pod.metadata;
  const isApp =
    dig(pod.status, "phase") === "Running" &&
    !deletionTimestamp &&
    labels["kubeslice.io/exclude"] !== "true" &&
    (labels["kubeslice.io/pod-type"] ?? "app") === "app";
  return {
    metadata: { name, namespace, labels: { [sliceLabel]: labels[sliceLabel] } },
    status: { podIP: dig(pod.status, "podIP") },
    data: isApp ? attachmentsOf(pod) : [],
  };
}

function toAppPod({ metadata, status, data }: KubeObject, subnet: Prefix): AppPod | [] {
  const found = (data as Attachment[]).find(({ address }) => contains(subnet, address));
  if (!found) return [];
  const { name, namespace = "" } = metadata;
  return { name, namespace, podIp: digText(status, "podIP"), address: found.address, interface: found.device };
}

/** The cluster's pods at one moment, by slice. */
export class AppPods {
  private readonly members = new Map<string | undefined, KubeObject[]>();
  private readonly listed = new Map<string, AppPod[]>();

  /** `pods` have been through `trimPod`. */
  constructor(pods: readonly KubeObject[], namespaces: readonly KubeObject[]) {
    const onboarded = new Map(namespaces.map(({ metadata: { name, labels } }) => [name, labels?.[sliceLabel]]));
    for (const pod of distinct(pods, keyOf)) {
      const slice = pod.metadata.labels?.[sliceLabel] ?? onboarded.get(pod.metadata.namespace ?? "");
      const members = this.members.get(slice) ?? [];
      members.push(pod);
      this.members.set(slice, members);
    }
  }

  /** The running pods of the slice that have an address in it. */
  of({ name, subnet, localSubnet = subnet }: Slice): AppPod[] {
    const key = `${name} ${localSubnet}`;
    const pods =
      this.listed.get(key) ??
      (this.members.get(name) ?? [])
        .sort((one, other) => (keyOf(one) < keyOf(other) ? -1 : 1))
        .flatMap((pod) => toAppPod(pod, localSubnet))
        .slice(0, limits.appPodsPerSlice);
    this.listed.set(key, pods);
    return pods;
  }
}
