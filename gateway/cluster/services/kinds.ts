// The kinds that services by name read and write, and what is kept of each object.
import type { Address } from "../../../native/net/address.ts";
import { dig, digList, digText } from "../../../native/parsing/dig.ts";
import * as field from "../../../native/parsing/fields.ts";
import { keyOf, kindOf, type KubeObject } from "../../kube/objects.ts";
import { attachmentsOf, sliceLabel } from "../app-pods.ts";

/** Every release of the Multi-Cluster Services API serves this version, and CoreDNS reads it. */
const mcsVersion = "multicluster.x-k8s.io/v1alpha1";
const kubeSliceVersion = "networking.kubeslice.io/v1beta1";

export const serviceKinds = {
  mcsExport: kindOf(mcsVersion, "ServiceExport"),
  mcsImport: kindOf(mcsVersion, "ServiceImport"),
  kubeSliceExport: kindOf(kubeSliceVersion, "ServiceExport"),
  kubeSliceImport: kindOf(kubeSliceVersion, "ServiceImport"),
  service: kindOf("v1", "Service"),
  endpointSlice: kindOf("discovery.k8s.io/v1", "EndpointSlice"),
  namespace: kindOf("v1", "Namespace"),
  policy: kindOf("networking.k8s.io/v1", "NetworkPolicy"),
} as const;

export type ServiceKind = keyof typeof serviceKinds;

/** On every object that is written for an import or for isolation. It holds this cluster's name. */
export const managedLabel = "slicegate/managed-for";
/** The name of the import that an object belongs to. */
export const importLabel = "slicegate/import";
export const serviceNameLabel = "kubernetes.io/service-name";
/** On a namespace whose slice label was set here. It holds the slice's name. */
export const onboardedAnnotation = "slicegate/onboarded";
export const spreadAnnotation = "slicegate/spread";

export interface PodFacts {
  /** Absent for a pod that has ended, whose address another may have, and for one on the node's network. */
  address?: Address;
  /** On second networks. */
  others: Address[];
  isReady: boolean;
  isStateful: boolean;
}

export interface EndpointFacts {
  address: Address;
  hostname?: string;
  pod?: string;
  isReady: boolean;
}

function isManaged({ metadata }: KubeObject): boolean {
  return metadata.labels?.[managedLabel] !== undefined;
}

/** Returns the key of the service that an object is part of: an import's if it is ours, and else its own. */
export function serviceKeyOf(object: KubeObject): string {
  const imported = object.metadata.labels?.[importLabel];
  return imported === undefined ? keyOf(object) : `${object.metadata.namespace ?? ""}/${imported}`;
}

export function endpointSliceKeyOf(slice: KubeObject): string | undefined {
  const name = slice.metadata.labels?.[importLabel] ?? slice.metadata.labels?.[serviceNameLabel];
  return name === undefined ? undefined : `${slice.metadata.namespace ?? ""}/${name}`;
}

/** Keeps what is needed to compare an object with what is wanted, and to patch or delete it. */
function withIdentity({ metadata }: KubeObject, rest: object): KubeObject {
  const { name, namespace, uid, resourceVersion, deletionTimestamp, labels } = metadata;
  return { metadata: { name, namespace, uid, resourceVersion, deletionTimestamp, labels }, ...rest };
}

export function trimExport({ metadata, spec, status }: KubeObject): KubeObject {
  const annotations = { [spreadAnnotation]: metadata.annotations?.[spreadAnnotation] };
  return { metadata: { ...metadata, annotations, labels: undefined }, spec, status };
}

export function trimService(service: KubeObject): KubeObject {
  const { metadata, spec } = service;
  const pick = (...keys: string[]): object => Object.fromEntries(keys.map((key) => [key, dig(spec, key)]));
  if (isManaged(service)) return withIdentity(service, { spec: pick("clusterIP", "ports", "type", "selector") });
  const read = [
    "sessionAffinity",
    "sessionAffinityConfig",
    "internalTrafficPolicy",
    "trafficDistribution",
    "ipFamilies",
  ];
  return {
    metadata: { name: metadata.name, namespace: metadata.namespace },
    spec: pick("clusterIP", "ports", "type", ...read),
  };
}

/** `data` of another controller's slice has its IPv4 endpoints. An absent `ready` counts as true. */
export function trimEndpointSlice(slice: KubeObject): KubeObject {
  const [ports, listed] = [digList(slice, "ports"), digList(slice, "endpoints")];
  if (isManaged(slice)) return withIdentity(slice, { ports, endpoints: listed });
  const endpoints = listed.flatMap((endpoint): EndpointFacts[] => {
    const address = field.ipv4Address.safeParse(digList(endpoint, "addresses")[0]).data;
    const pod = dig(endpoint, "targetRef", "kind") === "Pod" ? digText(endpoint, "targetRef", "name") : undefined;
    const isReady = dig(endpoint, "conditions", "ready") !== false;
    return address ? [{ address, hostname: digText(endpoint, "hostname"), pod, isReady }] : [];
  });
  const { name, namespace, labels } = slice.metadata;
  return {
    metadata: { name, namespace, labels: { [serviceNameLabel]: labels?.[serviceNameLabel] } },
    spec: { ports },
    data: endpoints,
  };
}

/** `data` is the pod's `PodFacts`. */
export function trimMemberPod(pod: KubeObject): KubeObject {
  const { name, namespace, labels, deletionTimestamp } = pod.metadata;
  const isLive =
    !["Succeeded", "Failed"].includes(digText(pod.status, "phase") ?? "") && dig(pod.spec, "hostNetwork") !== true;
  const written = [dig(pod.status, "podIP"), ...digList(pod.status, "podIPs").map((entry) => dig(entry, "ip"))];
  const [address] = isLive ? written.flatMap((text) => field.ipv4Address.safeParse(text).data ?? []) : [];
  const attached = isLive && labels?.["kubeslice.io/exclude"] !== "true" ? attachmentsOf(pod) : [];
  const isReady = digList(pod.status, "conditions").some(
    (one) => dig(one, "type") === "Ready" && dig(one, "status") === "True",
  );
  const data: PodFacts = {
    address,
    // `map` makes an array of just the right size. That of `flatMap` has room for 17, which every pod would keep.
    others: attached.filter((one) => one.address !== address && !one.address.includes(":")).map((one) => one.address),
    isReady: isReady && !deletionTimestamp,
    isStateful: labels?.["statefulset.kubernetes.io/pod-name"] !== undefined,
  };
  return { metadata: { name, namespace, labels }, data };
}

export function trimNamespace(namespace: KubeObject): KubeObject {
  const { labels, annotations } = namespace.metadata;
  const { metadata } = withIdentity(namespace, {});
  const ours = {
    labels: { [sliceLabel]: labels?.[sliceLabel] },
    annotations: { [onboardedAnnotation]: annotations?.[onboardedAnnotation] },
  };
  return { metadata: { ...metadata, ...ours } };
}
