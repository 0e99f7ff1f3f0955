// Services as a KubeSlice hub has them: a ServiceExportConfig from each exporter, and a WorkerServiceImport for each member.
import { hash } from "node:crypto";
import * as z from "zod";
import { distinct } from "../../native/collections/diff.ts";
import { dig, digList, digText } from "../../native/parsing/dig.ts";
import * as field from "../../native/parsing/fields.ts";
import { limits } from "../../native/parsing/limits.ts";
import type { KubeObject } from "../kube/objects.ts";
import { serviceId, zones, type Placement, type Service } from "../services/model.ts";
import {
  dialledPort,
  hostLabel,
  hubPort,
  portsFromHub,
  servicePort,
  type HubPort,
  type Offer,
  type SiteEndpoint,
} from "../services/offer.ts";
import { clusterLabel, exportLabel } from "./hub-source.ts";

/** Starts the `podName` of an address that stands for no single pod. */
const sharedPodName = "slicegate-";

/** Returns the id of the service that an object of either kind is about. Undefined if its names cannot be a service's. */
export function hubServiceId({ spec }: KubeObject): string | undefined {
  const [slice, namespace = "", name = ""] = ["sliceName", "serviceNamespace", "serviceName"].map((key) =>
    digText(spec, key),
  );
  const isValid = field.objectName.safeParse(slice).success && field.isDnsLabel(namespace) && field.isDnsLabel(name);
  return isValid ? serviceId(slice ?? "", `${namespace}/${name}`) : undefined;
}

const hubEndpoint = z.object({
  cluster: field.objectName,
  nsmIp: field.ipv4Address,
  podName: z.string().optional(),
  /** The first port's number at this endpoint. A worker of 2022 leaves it out. */
  port: field.wholeNumber(0, 65535).optional(),
});

/** The hub takes any text as a protocol, and people who write an export by hand use lower case. */
const writtenPort = hubPort.extend({
  protocol: z.string().toUpperCase().pipe(servicePort.shape.protocol).default("TCP"),
});

/**
 * Reads a WorkerServiceImport's offers, by site. `isWhole` is false if something in it is invalid or over a limit, and
 * left out. An endpoint's `dnsName` is not read: its exporter could write any name there.
 */
export function readHubImport(
  { spec }: KubeObject,
  cluster: string,
): { offers: Record<string, Offer>; isWhole: boolean } {
  const written = {
    ports: digList(spec, "serviceDiscoveryPorts"),
    endpoints: digList(spec, "serviceDiscoveryEndpoints"),
    aliases: digList(spec, "aliases"),
  };
  const declared = written.ports
    .slice(0, limits.portsPerService)
    .flatMap((port) => writtenPort.safeParse(port).data ?? []);
  const listed = written.endpoints.flatMap((endpoint) => hubEndpoint.safeParse(endpoint).data ?? []);
  const aliases = written.aliases
    .slice(0, limits.aliasesPerService)
    .flatMap((text) => field.dnsName.safeParse(text).data ?? []);
  const { ports, dialled } = portsFromHub(declared);
  const sources = digList(spec, "sourceClusters").flatMap((text) => field.objectName.safeParse(text).data ?? []);
  const sites = distinct([...sources, ...listed.map((endpoint) => endpoint.cluster)]).filter(
    (site) => site !== cluster,
  );
  let isWhole =
    declared.length === written.ports.length &&
    listed.length === written.endpoints.length &&
    aliases.length === written.aliases.length &&
    sites.length <= limits.gateways;
  const offers = sites.slice(0, limits.gateways).map((site): [string, Offer] => {
    const own = listed.filter((endpoint) => endpoint.cluster === site);
    isWhole &&= own.length <= limits.endpointsPerService;
    const endpoints = own.slice(0, limits.endpointsPerService).map(({ nsmIp, podName = "", port }): SiteEndpoint => {
      const numbers = dialled.map((number) => (port && number === declared[0]?.port ? port : number));
      const isPlain = ports.every((one, index) => one.port === numbers[index]);
      return {
        address: nsmIp,
        hostname: field.isDnsLabel(podName) && !podName.startsWith(sharedPodName) ? podName : undefined,
        ports: isPlain ? undefined : numbers,
      };
    });
    return [site, { ports, endpoints, aliases: aliases.length > 0 ? aliases : undefined }];
  });
  return { offers: Object.fromEntries(offers), isWhole };
}

/**
 * The hub has one list of ports for all endpoints, and upstream's clients dial those. Each has the number of the first
 * endpoint that serves it.
 */
function declaredPorts({ exported, offer }: Placement): HubPort[] {
  return (
    exported.hubPorts ??
    offer.ports.map((own) => {
      const port = offer.endpoints.map((endpoint) => dialledPort(offer, endpoint, own)).find(Boolean) ?? own.port;
      return {
        name: own.name || undefined,
        protocol: own.protocol,
        port,
        servicePort: port === own.port ? undefined : own.port,
      };
    })
  );
}

/** Leaves out the endpoints that serve a port under another number than the declared one. */
function declaredEndpoints({ exported, offer }: Placement, declared: readonly HubPort[]): SiteEndpoint[] {
  const fits = (endpoint: SiteEndpoint): boolean =>
    offer.ports.every((own, index) => [declared[index]?.port, 0].includes(dialledPort(offer, endpoint, own)));
  // Every endpoint of a KubeSlice export serves the ports that it declares.
  return distinct(exported.hubPorts ? offer.endpoints : offer.endpoints.filter(fits), ({ address }) => address);
}

/** Returns upstream's name for the export, and a second for when that is another service's. */
export function exportNames({ slice, namespace, name }: Service, cluster: string): [string, string] {
  const usual = `${name}-${namespace}-${cluster}`;
  return [usual, `${usual.slice(0, 240)}-${hash("sha256", `${slice}/${namespace}/${name}`).slice(0, 10)}`];
}

/** Returns our fields of a service's ServiceExportConfig. The controller finds it by the first four labels. */
export function exportConfigOf(
  service: Service,
  placement: Placement,
  cluster: string,
): { metadata: object; spec: object } {
  const { slice, namespace, name } = service;
  const { offer } = placement;
  const ports = declaredPorts(placement);
  const taken = new Set<string | undefined>();
  const endpoints = declaredEndpoints(placement, ports).map(({ address, hostname: own }) => {
    // Upstream makes an object of each `podName`, and Kubernetes lets pods share a host name.
    const hostname = taken.has(own) ? undefined : own;
    const label = hostLabel({ address, hostname });
    taken.add(own);
    return {
      podName: hostname ?? sharedPodName + label,
      cluster,
      nsmIp: address,
      dnsName: `${label}.${cluster}.${name}.${namespace}.svc.${zones[0]}`,
      port: ports[0]?.port,
    };
  });
  const labels = {
    "original-slice-name": slice,
    [clusterLabel]: cluster,
    "service-name": name,
    "service-namespace": namespace,
    [exportLabel]: cluster,
  };
  const spec = {
    serviceName: name,
    serviceNamespace: namespace,
    sourceCluster: cluster,
    sliceName: slice,
    serviceDiscoveryEndpoints: endpoints.length > 0 ? endpoints : null,
    serviceDiscoveryPorts: ports,
    aliases: offer.aliases ?? null,
  };
  return { metadata: { labels }, spec };
}

export function isOurExport({ metadata, spec }: KubeObject, cluster: string): boolean {
  return metadata.labels?.[exportLabel] === cluster && dig(spec, "sourceCluster") === cluster;
}
