// The Services through which pods on the cluster network call an import.
import { hash } from "node:crypto";
import { distinct } from "../../native/collections/diff.ts";
import type { Address } from "../../native/net/address.ts";
import type { Endpoint } from "../slices/endpoints.ts";
import { isReachable, targetsOf } from "./choose.ts";
import type { DerivedService, Service, SiteOffer } from "./model.ts";
import { dialledPort, hostLabel, type ServicePort, type SiteEndpoint } from "./offer.ts";
import { translatedProtocol } from "./place.ts";

const suffix = "-slice";
const longestName = 63;

/** Returns a name for one of an import's objects. `part` tells it from the import's others. */
export function derivedName(name: string, part?: string): string {
  const plain = name + suffix;
  if (part === undefined && plain.length <= longestName && /^[a-z]/.test(plain)) return plain;
  const tail = `${suffix}-${hash("sha256", `${name} ${part ?? ""}`).slice(0, 10)}`;
  return (/^[a-z]/.test(name) ? name : `x${name}`).slice(0, longestName - tail.length) + tail;
}

export function podServiceName(name: string, site: string, label: string): string {
  return derivedName(name, `pod ${label}.${site}`);
}

type Draft = Omit<DerivedService, "ports" | "forwards"> & { ports: { port: ServicePort; targets: Endpoint[] }[] };
type Import = Omit<Service, "derived">;

/** A port is for the service as a whole, or for one of its pods. */
export const portKinds = ["service", "pod"] as const;
export type PortKind = (typeof portKinds)[number];

/** Every pod of a headless service is called by its own name. Of other services, only a StatefulSet's are. */
function isCalledAlone({ traits }: Import, { hostname }: SiteEndpoint): boolean {
  return traits?.isHeadless === true || /-\d+$/.test(hostname ?? "");
}

/** A pod's own name stands for its address, so its Service has the ports that are dialled there. */
function podDraft({ name }: Import, from: SiteOffer, endpoint: SiteEndpoint): Draft {
  const { site, offer } = from;
  const label = hostLabel(endpoint);
  const ports = offer.ports.flatMap((declared) => {
    const port = dialledPort(offer, endpoint, declared);
    const targets = isReachable(from) ? [{ address: endpoint.address, port }] : [];
    return port ? [{ port: { ...declared, port }, targets }] : [];
  });
  return {
    name: podServiceName(name, site, label),
    pod: { site, label },
    ports: distinct(ports, ({ port }) => `${port.protocol} ${port.port}`),
  };
}

function draftsOf(service: Import): Draft[] {
  const ports = service.ports.map((port) => ({ port, targets: targetsOf(service, port) }));
  const pods = service.sites
    .filter(({ source }) => source !== "local")
    .flatMap((site) =>
      site.offer.endpoints.filter((one) => isCalledAlone(service, one)).map((one) => podDraft(service, site, one)),
    );
  const whole = service.traits?.isHeadless ? [] : [{ name: derivedName(service.name), ports }];
  return distinct([...whole, ...pods], ({ name }) => name).filter((draft) => draft.ports.length > 0);
}

/**
 * Plans an import's Services, and where this pod sends their connections. `lease` gives the pod's ports by name, and
 * may leave some out. A Service that gets no port is left out too.
 */
export function deriveServices(
  service: Import,
  podAddress: Address,
  lease: (names: string[], kind: PortKind) => ReadonlyMap<string, number>,
): DerivedService[] {
  const drafts = draftsOf(service);
  const leaseName = (name: string, { port, protocol }: ServicePort): string => `${name}:${port}/${protocol}`;
  const namesOf = (kind: PortKind): string[] =>
    drafts
      .filter(({ pod }) => kind === (pod ? "pod" : "service"))
      .flatMap(({ name, ports }) =>
        ports.flatMap(({ port }) => (translatedProtocol(port) ? leaseName(name, port) : [])),
      );
  const podPorts = new Map(portKinds.flatMap((kind) => [...lease(namesOf(kind), kind)]));
  const served = drafts.filter(({ name, ports }) => ports.some(({ port }) => podPorts.has(leaseName(name, port))));
  return served.map(({ name, pod, ports }) => ({
    name,
    pod,
    ports: ports.map(({ port }) => ({ port, podPort: podPorts.get(leaseName(name, port)) })),
    forwards: ports.flatMap(({ port, targets }) => {
      const [protocol, podPort] = [translatedProtocol(port), podPorts.get(leaseName(name, port))];
      const hasAffinity = !pod && service.traits?.affinitySeconds !== undefined;
      return protocol && podPort ? [{ address: podAddress, protocol, port: podPort, targets, hasAffinity }] : [];
    }),
  }));
}
