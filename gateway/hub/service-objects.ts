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
  const declared = written.ports.slice(0, limits.portsPerService).flatMap((port) => hubPort.safeParse(port).data ?? []);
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
    aliases.length === written.aliases.length;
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

/** The hub has one list of ports for all endpoints, and upstream's clients dial those. They are the first endpoint's. */
function declaredPorts({ exported, offer }: Placement): HubPort[] {
  const [first = {}] = offer.endpoints;
  return (
    exported.hubPorts ??
    offer.ports.map((own) => {
      const port = dialledPort(offer, first, own) || own.port;
      return {
        name: own.name || undefined,
        protocol: own.protocol,
        port,
        servicePort: port === own.port ? undefined : own.port,
      };
    })
  );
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
  const dials = ({ ports: numbers = offer.ports.map(({ port }) => port) }: SiteEndpoint): boolean =>
    ports.every(({ port, protocol }) =>
      offer.ports.some((one, index) => one.protocol === protocol && [port, 0].includes(numbers[index] ?? 0)),
    );
  const endpoints = offer.endpoints.filter(dials).map((endpoint) => ({
    podName: endpoint.hostname ?? sharedPodName + hostLabel(endpoint),
    cluster,
    nsmIp: endpoint.address,
    dnsName: `${hostLabel(endpoint)}.${cluster}.${name}.${namespace}.svc.${zones[0]}`,
    port: ports[0]?.port,
  }));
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
    serviceDiscoveryPorts: ports.length > 0 ? ports : null,
    aliases: offer.aliases ?? null,
  };
  return { metadata: { labels }, spec };
}

export function isOurExport({ metadata, spec }: KubeObject, cluster: string): boolean {
  return metadata.labels?.[exportLabel] === cluster && dig(spec, "sourceCluster") === cluster;
}
