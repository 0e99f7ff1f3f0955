// The status of services by name.
import { problem, type Problem } from "../../native/errors/problem.ts";
import type { Address } from "../../native/net/address.ts";
import type { DnsServer } from "../dns/server.ts";
import type { Catalog } from "../services/catalog.ts";
import { isAvailable, isReachable, sitesInUse } from "../services/choose.ts";
import { derivedName } from "../services/derive.ts";
import { distancesMs, type Service, type SiteOffer } from "../services/model.ts";
import type { Site } from "../site/site.ts";
import { isolatedChainName } from "../slices/plan-isolation.ts";
import { withDropCounts } from "./drop-counts.ts";
import type { ServiceStatus, SliceStatus, Status } from "./types.ts";

/** What the status reads of the running services. */
export interface ObservedServices {
  catalog: Pick<Catalog, "services" | "problems">;
  dns: Pick<DnsServer, "listening" | "responses">;
  sources: ReadonlyMap<string, Address | undefined>;
  problems: readonly Problem[];
  clusterIp(key: string): Address | undefined;
}

type ClusterIp = ObservedServices["clusterIp"];
type SliceFields = Pick<
  SliceStatus,
  "namespaces" | "isolationEnabled" | "allowedNamespaces" | "serviceAddresses" | "aliases" | "spread" | "services"
>;

const mostShown = 10;
const mostProblemsOfCode = 20;

function stateOf(site: SiteOffer): ServiceStatus["sites"][number]["state"] {
  if (!isReachable(site)) return "down";
  return site.distanceMs < distancesMs.unknown ? "up" : "unknown";
}

function serviceStatus(service: Service, clusterIp: ClusterIp): ServiceStatus {
  const { slice, namespace, name, traits, ports, aliases, isSpread, conflicts, isImported } = service;
  const active = sitesInUse(service);
  return {
    name: `${name}.${namespace}`,
    slice,
    type: traits?.isHeadless ? "Headless" : "ClusterSetIP",
    ports: ports.map(({ port, protocol }) => `${port}/${protocol}`),
    aliases,
    spread: isSpread,
    conflicts,
    service: isImported ? derivedName(name) : undefined,
    clusterIp: isImported ? clusterIp(`${namespace}/${derivedName(name)}`) : undefined,
    sites: service.sites.map((site) => ({
      name: site.site,
      source: site.source,
      state: stateOf(site),
      active: active.includes(site),
      rttMs: site.source !== "local" && stateOf(site) === "up" ? site.distanceMs : undefined,
      addresses: site.offer.endpoints.map(({ address }) => address),
    })),
  };
}

export function serviceStatuses(services: Iterable<Service>, clusterIp: ClusterIp): ServiceStatus[] {
  const all = [...services].map((service) => serviceStatus(service, clusterIp));
  return all.sort((one, other) => (`${one.slice} ${one.name}` < `${other.slice} ${other.name}` ? -1 : 1));
}

export function sliceServices(slice: string, site: Site, observed: ObservedServices): SliceFields {
  const {
    members = [],
    allowed = [],
    isIsolated = false,
  } = site.namespaceGroups.find((group) => group.slice === slice) ?? {};
  const { serviceAddresses, aliases = [], spread = [] } = site.services.options.get(slice) ?? {};
  const all = [...observed.catalog.services.values()].filter((service) => service.slice === slice);
  const unavailable = all.filter((service) => !isAvailable(service));
  const shown = [...unavailable.slice(0, mostShown), ...all.slice(0, mostShown).filter(isAvailable)].slice(
    0,
    mostShown,
  );
  return {
    namespaces: members,
    isolationEnabled: isIsolated,
    allowedNamespaces: allowed,
    serviceAddresses,
    aliases,
    spread,
    services: {
      known: all.length,
      exported: all.filter(({ placement }) => placement).length,
      unavailable: unavailable.length,
      source: observed.sources.get(slice),
      first: shown.map((service) => serviceStatus(service, (key) => observed.clusterIp(key))),
    },
  };
}

export function dnsStatus({ dns }: ObservedServices): Status["dns"] {
  return {
    listeners: dns.listening.map(({ device, address, port }) => ({ interface: device, address, port })),
    responses: { ...dns.responses },
  };
}

/** Returns the services' problems. One mistake may touch thousands, so only the first of each code are listed. */
export function serviceProblems({ catalog, problems }: ObservedServices): Problem[] {
  const byCode = new Map<Problem["code"], Problem[]>();
  for (const one of [problems, ...catalog.problems.values()].flat()) {
    const list = byCode.get(one.code) ?? [];
    byCode.set(one.code, list);
    list.push(one);
  }
  return [...byCode].flatMap(([code, list]) => {
    const more = problem(
      code,
      { object: "Site" },
      "More services have this problem than are listed. Mend these to see the others.",
    );
    return list.length > mostProblemsOfCode ? [...list.slice(0, mostProblemsOfCode), more] : list;
  });
}

/** Returns the addresses that have been handed out in a slice, each with what it is for. */
export function handedOut(slice: string, { catalog, sources }: ObservedServices): { what: string; address: string }[] {
  const source = sources.get(slice);
  const exported = [...catalog.services.values()].flatMap((service) =>
    service.slice === slice
      ? (service.placement?.leased ?? []).map((address) => ({
          what: `export ${service.name}.${service.namespace}`,
          address,
        }))
      : [],
  );
  return [...(source ? [{ what: "the source of pods' calls", address: source }] : []), ...exported];
}

/** Adds to each isolated slice how many packets it has refused. */
export function withIsolatedCounts(statuses: readonly SliceStatus[], { isolations, claim }: Site): SliceStatus[] {
  const counting = isolations.map(({ slice }) => slice);
  return withDropCounts(statuses, "isolatedPackets", counting, isolatedChainName, claim);
}
