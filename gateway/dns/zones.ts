// The records of slice.local and clusterset.local, as the Multi-Cluster Services DNS specification 1.0.0 has them.
import type { Answer } from "dns-packet";
import type { Address } from "../../native/net/address.ts";
import type { Catalog } from "../services/catalog.ts";
import { isReachable, sitesInUse } from "../services/choose.ts";
import { derivedName, podServiceName } from "../services/derive.ts";
import { serviceId, zones, type Service, type SiteOffer } from "../services/model.ts";
import { dialledPort, hostLabel, type ServicePort, type SiteEndpoint } from "../services/offer.ts";
import { isUnder } from "../services/vetting.ts";

export interface Asker {
  /** The slices that it may know of. */
  slices: readonly string[];
  /** It is on the cluster network, and cannot use a slice's addresses. */
  isCluster: boolean;
}

export interface Records {
  catalog: Pick<Catalog, "services" | "byAlias" | "idsIn">;
  /** The address of one of our Services, by NAMESPACE/NAME. */
  clusterIp(key: string): Address | undefined;
}

export interface Reply {
  code: "NOERROR" | "NXDOMAIN" | "REFUSED" | "SERVFAIL";
  answers: Answer[];
  authorities: Answer[];
}

/** An answer that a site's death would change must not be cached for long, nor the lack of a new export. */
const ttlSeconds = { steady: 5, changing: 1 } as const;
const specification = "1.0.0";

interface Host {
  site: SiteOffer;
  endpoint: SiteEndpoint;
  /** Its name's labels before the service's. */
  prefix: string;
  address: Address;
}

/** One service, as one asker sees it. */
class ServiceRecords {
  constructor(
    private readonly service: Service,
    private readonly asker: Asker,
    private readonly records: Records,
  ) {}

  /** Returns the records of a type at `name`, or undefined if there is no such name. `prefix` leads up to `base`. */
  at(name: string, prefix: string, base: string, type: string): Answer[] | undefined {
    const { ports, traits } = this.service;
    if (prefix === "") {
      const addresses = this.addresses();
      // Without a site that serves it, a service with an address of its own still exists.
      if (addresses.length === 0 && (this.asker.isCluster || traits?.isHeadless)) return undefined;
      return type === "SRV" ? this.locations(name, base, ports) : this.addressRecords(name, type, addresses);
    }
    if (prefix.startsWith("_")) {
      const protocolOf = ({ protocol }: ServicePort): string => `_${protocol.toLowerCase()}`;
      const named = ports.filter((port) => port.name !== "");
      if (named.some((port) => prefix === protocolOf(port))) return [];
      const found = this.locations(
        name,
        base,
        named.filter((port) => prefix === `_${port.name}.${protocolOf(port)}`),
      );
      if (found.length === 0) return undefined;
      return type === "SRV" ? found : [];
    }
    const sites = this.service.sites.filter((site) => isReachable(site) && prefix.endsWith(`.${site.site}`));
    const addresses = this.hosts(sites, prefix).map(({ address }) => address);
    return addresses.length > 0 ? this.addressRecords(name, type, addresses) : undefined;
  }

  private get ttl(): number {
    const { sites, traits } = this.service;
    const isFixed = this.asker.isCluster && !traits?.isHeadless;
    return isFixed || sites.length === 1 ? ttlSeconds.steady : ttlSeconds.changing;
  }

  private addresses(): Address[] {
    const { service, asker, records } = this;
    if (asker.isCluster && !service.traits?.isHeadless) {
      const address = records.clusterIp(`${service.namespace}/${derivedName(service.name)}`);
      return address ? [address] : [];
    }
    // This is the usual query, and it needs none of the names that `hosts` makes.
    const addresses = new Set<Address | undefined>();
    for (const site of sitesInUse(service))
      for (const endpoint of site.offer.endpoints) addresses.add(this.addressOf(site, endpoint));
    return [...addresses].filter((address) => address !== undefined);
  }

  /** Returns those sites' endpoints that the asker can reach, or with `only` those of one name. */
  private hosts(sites: readonly SiteOffer[], only?: string): Host[] {
    return sites.flatMap((site) =>
      site.offer.endpoints.flatMap((endpoint) => {
        const prefix = `${hostLabel(endpoint)}.${site.site}`;
        const address = (only ?? prefix) === prefix ? this.addressOf(site, endpoint) : undefined;
        return address ? { site, endpoint, prefix, address } : [];
      }),
    );
  }

  private addressOf({ site, source }: SiteOffer, endpoint: SiteEndpoint): Address | undefined {
    const { namespace, name, placement } = this.service;
    const backend = source === "local" ? placement?.backendAt.get(endpoint.address) : undefined;
    if (!this.asker.isCluster) return backend?.isOnLan ? backend.address : endpoint.address;
    if (source === "local") return backend?.address;
    return this.records.clusterIp(`${namespace}/${podServiceName(name, site, hostLabel(endpoint))}`);
  }

  /** Most clients take the first address, so the list starts at a random one. */
  private addressRecords(name: string, type: string, addresses: readonly Address[]): Answer[] {
    if (type !== "A" && type !== "ANY") return [];
    const start = Math.floor(Math.random() * addresses.length);
    return [...addresses.slice(start), ...addresses.slice(0, start)].map((data) => ({
      name,
      type: "A",
      ttl: this.ttl,
      data,
    }));
  }

  /** Returns SRV records. In the slice, the port is the one to dial at the address that the target has there. */
  private locations(name: string, base: string, ports: readonly ServicePort[]): Answer[] {
    const { service, asker, ttl } = this;
    const record = (target: string, port: number): Answer[] =>
      port && target.length <= 253 ? [{ name, type: "SRV", ttl, data: { target, port, priority: 0, weight: 1 } }] : [];
    if (asker.isCluster && !service.traits?.isHeadless) return ports.flatMap(({ port }) => record(base, port));
    const hosts = this.hosts(sitesInUse(service));
    return ports.flatMap((port) => {
      const dialled = hosts.map(({ site, endpoint }) => dialledPort(site.offer, endpoint, port));
      if (!service.traits?.isHeadless && new Set(dialled).size === 1) return record(base, dialled[0] ?? 0);
      return hosts.flatMap(({ prefix }, index) => record(`${prefix}.${base}`, dialled[index] ?? 0));
    });
  }
}

/** `owner` is the zone, or an alias. That may be too long to have names under it. */
function startOfAuthority(zone: string, owner: string = zone): Answer {
  const timers = { serial: 1, refresh: 7200, retry: 1800, expire: 86_400, minimum: ttlSeconds.changing };
  return {
    name: owner,
    type: "SOA",
    ttl: ttlSeconds.changing,
    data: { mname: `ns.dns.${zone}`, rname: `hostmaster.${zone}`, ...timers },
  };
}

function isVisible(service: Service | undefined, { isCluster }: Asker): service is Service {
  return service !== undefined && (service.isImported || !isCluster);
}

/** Returns the records at a name of the zone, or undefined if the name does not exist. `name` is as it was asked. */
function inZone(name: string, zone: string, type: string, asker: Asker, records: Records): Answer[] | undefined {
  const labels = name.toLowerCase().slice(0, -zone.length).split(".").slice(0, -1);
  if (labels.length === 0) return type === "SOA" ? [startOfAuthority(zone)] : [];
  if (labels.join() === "dns-version")
    return type === "TXT" ? [{ name, type: "TXT", ttl: ttlSeconds.steady, data: specification }] : [];
  const [svc, namespace, own] = [labels.pop(), labels.pop(), labels.pop()];
  if (svc !== "svc") return undefined;
  if (namespace === undefined) return [];
  const { services } = records.catalog;
  for (const slice of asker.slices) {
    const ids = own === undefined ? records.catalog.idsIn(slice, namespace) : [serviceId(slice, `${namespace}/${own}`)];
    for (const id of ids) {
      const service = services.get(id);
      if (!isVisible(service, asker)) continue;
      // A namespace's name exists, with no records, while it has a service.
      if (own === undefined) return [];
      const base = `${own}.${namespace}.svc.${zone}`;
      return new ServiceRecords(service, asker, records).at(name, labels.join("."), base, type);
    }
  }
  return undefined;
}

/**
 * Answers one question. A name of a slice that the asker is not in gets the same answer as one that does not exist.
 * Outside the zones, only the aliases that the settings allow are answered.
 */
export function lookUpName(name: string, type: string, asker: Asker, records: Records): Reply {
  const lower = name.toLowerCase();
  const zone = zones.find((one) => isUnder(lower, one));
  if (zone) {
    const answers = inZone(name, zone, type, asker, records);
    const authorities = answers?.length ? [] : [startOfAuthority(zone)];
    return { code: answers ? "NOERROR" : "NXDOMAIN", answers: answers ?? [], authorities };
  }
  const service = asker.slices
    .map((slice) => records.catalog.byAlias(slice, lower))
    .find((one) => isVisible(one, asker));
  if (!service) return { code: "REFUSED", answers: [], authorities: [] };
  const base = `${service.name}.${service.namespace}.svc.${zones[0]}`;
  const answers = new ServiceRecords(service, asker, records).at(name, "", base, type) ?? [];
  return { code: "NOERROR", answers, authorities: answers.length > 0 ? [] : [startOfAuthority(zones[0], lower)] };
}
