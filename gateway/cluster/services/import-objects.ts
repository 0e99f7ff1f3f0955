// The objects that stand for an import in its namespace.
import type { Address } from "../../../native/net/address.ts";
import { isLabelValue, isQualifiedName } from "../../../native/parsing/fields.ts";
import type { Wanted } from "../../kube/object-writer.ts";
import type { KubeObject } from "../../kube/objects.ts";
import { isReachable } from "../../services/choose.ts";
import { derivedName, podServiceName } from "../../services/derive.ts";
import { zones, type DerivedService, type Service, type SiteOffer } from "../../services/model.ts";
import { dialledPort, hostLabel, portName, type ServicePort } from "../../services/offer.ts";
import { sliceLabel } from "../app-pods.ts";
import { sliceOwnerLabel } from "../pod-service.ts";
import { describePorts, stamped } from "./conditions.ts";
import { importLabel, managedLabel, serviceKinds, serviceNameLabel } from "./kinds.ts";

const mcsLabels = {
  service: "multicluster.kubernetes.io/service-name",
  site: "multicluster.kubernetes.io/source-cluster",
} as const;
const derivedAnnotation = "multicluster.kubernetes.io/derived-service";
/** Lists the labels and annotations that exporters gave, so that one that they take back can be removed. */
const exportedAnnotation = "slicegate/exported";
/** An exporter may not set keys that Kubernetes, KubeSlice or slicegate acts on. */
const reservedKey = /(^|\.)(kubernetes\.io|k8s\.io|x-k8s\.io|kubeslice\.io|slicegate)\//;

/** One import, and what is known of its Services so far. */
export interface Import {
  service: Service;
  cluster: string;
  podAddress: Address;
  /** By the Service's name. */
  clusterIps: ReadonlyMap<string, Address>;
}

function labelsOf({ service, cluster }: Import): Record<string, string> {
  return { [managedLabel]: cluster, [sliceOwnerLabel]: service.slice, [importLabel]: service.name };
}

/** A Service with several ports needs a name for each. */
function namedPort(
  port: ServicePort,
  count: number,
): { name?: string; protocol: string; port: number; appProtocol?: string } {
  return {
    name: count > 1 ? portName(port) : port.name || undefined,
    protocol: port.protocol,
    port: port.port,
    appProtocol: port.appProtocol,
  };
}

/** Returns the Services. They have no selector, as the pod that they lead to is in another namespace. */
export function wantedServices(one: Import): Wanted[] {
  const { namespace, name, derived, traits, ports } = one.service;
  const wanted = (own: string, listed: ServicePort[], more: object): Wanted => {
    const specPorts = listed.map((port) => ({ ...namedPort(port, listed.length), targetPort: port.port }));
    const spec = { type: "ClusterIP", selector: null, ports: specPorts.length > 0 ? specPorts : null, ...more };
    return { kind: serviceKinds.service, namespace, name: own, fields: { metadata: { labels: labelsOf(one) }, spec } };
  };
  return [
    ...(traits?.isHeadless ? [wanted(derivedName(name), ports, { clusterIP: "None" })] : []),
    ...derived.map((own) =>
      wanted(
        own.name,
        own.ports.map(({ port }) => port),
        {},
      ),
    ),
  ];
}

function endpointSlice(one: Import, name: string, labels: object, ports: object[], endpoints: object[]): Wanted {
  const all = { ...labelsOf(one), "endpointslice.kubernetes.io/managed-by": "slicegate", ...labels };
  const fields = { metadata: { labels: all }, ports, endpoints };
  return { kind: serviceKinds.endpointSlice, namespace: one.service.namespace, name, fields };
}

function slicePort(port: ServicePort, count: number, number: number | undefined): object[] {
  const named = namedPort(port, count);
  return number ? [{ ...named, name: named.name ?? "", port: number }] : [];
}

/** It never changes with the endpoints: the gateway chooses those, so a failover waits for no API server. */
function gatewaySlice(one: Import, { name, ports }: DerivedService): Wanted {
  const listed = ports.flatMap(({ port, podPort }) => slicePort(port, ports.length, podPort));
  return endpointSlice(one, name, { [serviceNameLabel]: name }, listed, [
    { addresses: [one.podAddress], conditions: { ready: true } },
  ]);
}

/**
 * Returns one site's endpoints as the Multi-Cluster Services API lists them. A headless service's have addresses that a
 * pod can call, since CoreDNS answers with them. Other services' have their addresses in the slice.
 */
function siteSlice(one: Import, from: SiteOffer): Wanted {
  const { name, ports, traits, placement } = one.service;
  const { site, offer, source } = from;
  const endpoints = offer.endpoints.flatMap((endpoint) => {
    if (!traits?.isHeadless)
      return { addresses: [endpoint.address], conditions: { ready: true }, hostname: endpoint.hostname };
    const hostname = hostLabel(endpoint);
    const address =
      source === "local"
        ? placement?.backendAt.get(endpoint.address)?.address
        : one.clusterIps.get(podServiceName(name, site, hostname));
    return address ? { addresses: [address], conditions: { ready: isReachable(from) }, hostname } : [];
  });
  const listed = ports.flatMap((port) =>
    slicePort(port, ports.length, dialledPort(offer, offer.endpoints[0] ?? {}, port)),
  );
  const labels = {
    [mcsLabels.service]: name,
    [mcsLabels.site]: isLabelValue(site) ? site : null,
    [serviceNameLabel]: traits?.isHeadless ? derivedName(name) : null,
  };
  return endpointSlice(one, derivedName(name, `site ${site}`), labels, listed, endpoints);
}

/** Only a Service that is ours gets endpoints, or the slice would add them to another's of that name. */
export function wantedEndpointSlices(one: Import, ours: ReadonlySet<string>): Wanted[] {
  const { derived, sites, traits, name } = one.service;
  const listed = traits?.isHeadless && !ours.has(derivedName(name)) ? [] : sites;
  return [
    ...derived.filter((own) => ours.has(own.name)).map((own) => gatewaySlice(one, own)),
    ...listed.map((site) => siteSlice(one, site)),
  ];
}

function exportedFields(
  given: Record<string, string> = {},
  former: readonly string[],
  isLabel: boolean,
): Record<string, string | null> {
  const isAllowed = (key: string): boolean => isQualifiedName(key) && !reservedKey.test(key);
  const entries = Object.entries(given).filter(([key, value]) => isAllowed(key) && (!isLabel || isLabelValue(value)));
  return { ...Object.fromEntries(former.filter(isAllowed).map((key) => [key, null])), ...Object.fromEntries(entries) };
}

export function wantedMcsImport(one: Import, held: KubeObject | undefined): Wanted {
  const { namespace, name, ports, traits } = one.service;
  const clusterIp = traits?.isHeadless ? undefined : one.clusterIps.get(derivedName(name));
  const former = held?.metadata.annotations?.[exportedAnnotation]?.split(",") ?? [];
  const [labels, annotations] = [
    exportedFields(traits?.labels, former, true),
    exportedFields(traits?.annotations, former, false),
  ];
  const given = [labels, annotations].flatMap((entries) => Object.keys(entries).filter((key) => entries[key] !== null));
  const own = { [derivedAnnotation]: derivedName(name), [exportedAnnotation]: given.sort().join() || null };
  const timeoutSeconds = traits?.affinitySeconds;
  const spec = {
    type: traits?.isHeadless ? "Headless" : "ClusterSetIP",
    ports: ports.map((port) => ({ ...port, name: port.name || undefined })),
    ips: clusterIp ? [clusterIp] : null,
    ipFamilies: ["IPv4"],
    sessionAffinity: timeoutSeconds ? "ClientIP" : "None",
    sessionAffinityConfig: timeoutSeconds ? { clientIP: { timeoutSeconds } } : null,
    internalTrafficPolicy: traits?.internalTrafficPolicy ?? null,
    trafficDistribution: traits?.trafficDistribution ?? null,
  };
  const metadata = { labels: { ...labels, ...labelsOf(one) }, annotations: { ...annotations, ...own } };
  return { kind: serviceKinds.mcsImport, namespace, name, fields: { metadata, spec } };
}

export function mcsImportStatus({ service, clusterIps }: Import, held: KubeObject, nowMs: number): object {
  const holds = service.traits?.isHeadless === true || clusterIps.has(derivedName(service.name));
  const message = holds ? `It is imported from slice ${service.slice}.` : "It has no Service yet.";
  return {
    clusters: service.sites
      .map(({ site }) => site)
      .sort()
      .map((cluster) => ({ cluster })),
    conditions: stamped(held, [{ type: "Ready", holds, reason: holds ? "Ready" : "Pending", message }], nowMs),
  };
}

function dnsNameOf({ name, namespace }: Service): string {
  return `${name}.${namespace}.svc.${zones[0]}`;
}

export function wantedKubeSliceImport(one: Import): Wanted {
  const { service } = one;
  const { namespace, name, slice, aliases } = service;
  const ports = service.ports.map(({ name: own, port, protocol }) => ({
    name: own || undefined,
    containerPort: port,
    protocol,
  }));
  const spec = { slice, dnsName: dnsNameOf(service), ports, aliases: aliases.length > 0 ? aliases : null };
  return {
    kind: serviceKinds.kubeSliceImport,
    namespace,
    name,
    fields: { metadata: { labels: { ...labelsOf(one), [sliceLabel]: slice } }, spec },
  };
}

export function kubeSliceImportStatus({ service }: Import): object {
  const [first] = service.ports;
  const endpoints = service.sites
    .filter(isReachable)
    .toSorted((one, other) => (one.site < other.site ? -1 : 1))
    .flatMap(({ site, offer }) =>
      offer.endpoints.map((endpoint) => ({
        name: hostLabel(endpoint),
        ip: endpoint.address,
        port: first ? dialledPort(offer, endpoint, first) : 0,
        clusterId: site,
        dnsName: `${hostLabel(endpoint)}.${site}.${dnsNameOf(service)}`,
      })),
    );
  const exposedPorts = describePorts(service.ports);
  return {
    importStatus: "READY",
    availableEndpoints: endpoints.length,
    exposedPorts,
    endpoints: endpoints.length > 0 ? endpoints : null,
  };
}
