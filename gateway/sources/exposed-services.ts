// Finds the Services that `expose` names, and their endpoints. Without kube-proxy, as under Cilium, nothing translates
// a forwarded packet to a Service's own address, so the gateway must send it to an endpoint itself.
import { readFileSync } from "node:fs";
import * as z from "zod";
import { distinct } from "../../native/collections/diff.ts";
import type { Address } from "../../native/net/address.ts";
import { dig, digList, digText } from "../../native/parsing/dig.ts";
import * as field from "../../native/parsing/fields.ts";
import type { Resource } from "../../native/parsing/resource.ts";
import { ignoringErrno } from "../../native/sockets/binding.ts";
import type { Selection } from "../kube/collection.ts";
import type { Collections } from "../kube/collections.ts";
import { keyOf, kindOf, type KubeObject } from "../kube/objects.ts";
import type { ExposedService } from "../slices/endpoints.ts";

const serviceKind = kindOf("v1", "Service");
const endpointSliceKind = kindOf("discovery.k8s.io/v1", "EndpointSlice");
const servicesKey = "exposed/services";
const endpointsPrefix = "exposed/endpoints/";
/** Limits a chain of ExternalName Services, which may form a loop. */
const maxAliases = 4;

const ports = z.array(z.object({ name: z.string(), protocol: z.string(), port: field.port }));
const serviceData = z.object({
  /** The names for this Service, as `expose` entries spell them in `to`. */
  hosts: z.array(z.string()),
  /** Absent for a headless Service. */
  clusterIp: field.ipv4Address.optional(),
  hasAffinity: z.boolean(),
  ports,
  knowsEndpoints: z.boolean(),
});
const endpointsData = z.object({
  service: z.string(),
  ports,
  ready: z.array(field.ipv4Address),
  /** Terminating, and still serving. */
  draining: z.array(field.ipv4Address),
});

function portsOf(holder: unknown): object[] {
  return digList(holder, "ports")
    .map((port) => ({
      name: digText(port, "name") ?? "",
      protocol: (digText(port, "protocol") ?? "TCP").toLowerCase(),
      port: dig(port, "port"),
    }))
    .filter(({ port }) => port !== undefined);
}

function ipv4In(texts: readonly unknown[]): Address[] {
  return texts.flatMap((text) => field.ipv4Address.safeParse(text).data ?? []);
}

function trimService({ metadata: { name, namespace }, spec }: KubeObject): KubeObject {
  const data = {
    clusterIp: ipv4In(digList(spec, "clusterIPs"))[0],
    hasAffinity: dig(spec, "sessionAffinity") === "ClientIP",
    ports: portsOf(spec),
    externalName: digText(spec, "externalName"),
  };
  return { metadata: { name, namespace }, data };
}

function trimEndpointSlice(slice: KubeObject): KubeObject {
  const { name, namespace = "", labels } = slice.metadata;
  // An absent condition counts as true, except `terminating`. Only an endpoint's first address has a meaning.
  const addressesWhere = (holds: (conditions: unknown) => boolean): Address[] =>
    ipv4In(
      digList(slice, "endpoints").map(
        (endpoint) => holds(dig(endpoint, "conditions")) && digList(endpoint, "addresses")[0],
      ),
    ).sort();
  const data = {
    service: `${namespace}/${labels?.["kubernetes.io/service-name"] ?? ""}`,
    ports: portsOf(slice),
    ready: addressesWhere((conditions) => dig(conditions, "ready") !== false),
    draining: addressesWhere(
      (conditions) => dig(conditions, "terminating") === true && dig(conditions, "serving") !== false,
    ),
  };
  return { metadata: { name, namespace }, data };
}

/** The cluster's DNS domain, which the kubelet puts in a pod's search list. */
function clusterDomains(): string[] {
  const text = ignoringErrno(() => readFileSync("/etc/resolv.conf", "utf8")) ?? "";
  return ["cluster.local", ...[...text.matchAll(/[ \t]svc\.(\S*[^\s.])/g)].flatMap(([, domain]) => domain ?? [])];
}

/**
 * Returns the NAMESPACE/NAME of the Service that a host name refers to, or undefined if it is not a Service's name.
 * Short names such as `web` and `web.shop` count only if `podNamespace` is given, as only a pod's resolver completes
 * them.
 */
export function serviceKeyOf(host: string, domains: readonly string[], podNamespace?: string): string | undefined {
  const [name = "", namespace = podNamespace, svc, ...domain] = host.toLowerCase().replace(/\.$/, "").split(".");
  const isServiceName =
    svc === undefined
      ? podNamespace !== undefined
      : svc === "svc" && (domain.length === 0 || domains.includes(domain.join(".")));
  return isServiceName ? `${namespace ?? ""}/${name}` : undefined;
}

/**
 * Watches the cluster's Services while anything is exposed, and the EndpointSlices in the exposed Services' namespaces.
 */
export class ExposedServiceWatch {
  private readonly domains = clusterDomains();
  private watched = new Map<string, Selection>();

  constructor(private readonly collections: Collections) {}

  /**
   * The collections that have never been read, whose refusal is not a problem. An account without the right to read
   * them leaves the translation to kube-proxy.
   */
  get optionalKeys(): string[] {
    return [...this.watched.keys()].filter((key) => !this.collections.hasRead(key));
  }

  /** Starts and stops watches to cover `hosts`, and updates the collections' `lastGood` for `exposedServicesIn`. */
  follow(hosts: readonly string[], podNamespace: string | undefined): void {
    const { collections } = this;
    const hostsByService = this.findServices(hosts, podNamespace);
    const readServices = (): Resource[] =>
      collections.resources(servicesKey, (service) => {
        const { metadata, data } = service;
        const named = hostsByService.get(keyOf(service));
        if (!named) return undefined;
        const key = endpointsPrefix + (metadata.namespace ?? "");
        const slices = collections.get(key);
        const knowsEndpoints = slices?.isSynced ? slices.isInstalled : collections.hasRead(key);
        return { metadata, data: { ...(data as object), hosts: named, knowsEndpoints } };
      });
    const services = hosts.length > 0 ? readServices() : [];
    const namespaces = distinct(services.map(({ namespace }) => namespace));
    this.watched = new Map(
      namespaces.map((namespace) => [
        endpointsPrefix + namespace,
        { kind: endpointSliceKind, namespace, trim: trimEndpointSlice },
      ]),
    );
    const wanted = new Set<unknown>(services.map(({ namespace, name }) => `${namespace}/${name}`));
    for (const key of this.watched.keys())
      collections.resources(key, (slice) => (wanted.has(dig(slice.data, "service")) ? slice : undefined));
    if (hosts.length > 0) this.watched.set(servicesKey, { kind: serviceKind, trim: trimService });
    collections.keep("exposed/", this.watched);
  }

  private findServices(hosts: readonly string[], podNamespace: string | undefined): Map<string, string[]> {
    const services = this.collections.get(servicesKey)?.items ?? new Map<string, KubeObject>();
    const byAddress = new Map([...services].map(([key, { data }]) => [dig(data, "clusterIp"), key]));
    const find = (host: string, aliases: number): string | undefined => {
      const key = byAddress.get(host) ?? serviceKeyOf(host, this.domains, aliases === 0 ? podNamespace : undefined);
      const alias = digText(services.get(key ?? "")?.data, "externalName");
      if (alias === undefined) return key;
      return aliases < maxAliases ? find(alias, aliases + 1) : undefined;
    };
    const found = new Map<string, string[]>();
    for (const host of distinct(hosts)) {
      const key = find(host, 0);
      if (key) found.set(key, [...(found.get(key) ?? []), host]);
    }
    return found;
  }
}

/**
 * Returns the exposed Services by host name. It uses only what a source last read, so it also works while the API
 * server is unreachable, and in commands that do not connect to it.
 */
export function exposedServicesIn(lastGood: ReadonlyMap<string, Resource[]>): [string, ExposedService][] {
  const resources = [...lastGood].flatMap(([key, group]) => (key.includes("/exposed/") ? group : []));
  const slices = resources.flatMap(({ kind, body }) =>
    kind === "EndpointSlice" ? (endpointsData.safeParse(dig(body, "data")).data ?? []) : [],
  );
  return resources.flatMap((resource): [string, ExposedService][] => {
    const data = resource.kind === "Service" ? serviceData.safeParse(dig(resource.body, "data")).data : undefined;
    if (!data) return [];
    const { hosts, knowsEndpoints, ...rest } = data;
    const name = `${resource.namespace}/${resource.name}`;
    const endpointSlices = knowsEndpoints ? slices.filter(({ service }) => service === name) : undefined;
    if (!rest.clusterIp && !endpointSlices) return [];
    return hosts.map((host) => [host, { ...rest, name, endpointSlices }]);
  });
}
