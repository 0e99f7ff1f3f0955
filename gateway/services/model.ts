import * as z from "zod";
import type { Address } from "../../native/net/address.ts";
import * as field from "../../native/parsing/fields.ts";
import type { Endpoint } from "../slices/endpoints.ts";
import type { Protocol } from "../slices/model.ts";
import { description, hubPort, portNumbers, type Offer, type ServicePort, type Traits } from "./offer.ts";

export const zones = ["slice.local", "clusterset.local"] as const;

/** A pod or a host of this site that serves an export. */
const backend = z.object({
  /** Where the gateway reaches it. */
  address: field.ipv4Address,
  /** Its own address in the slice, if it has one. */
  sliceAddress: field.ipv4Address.optional(),
  /** It is on a shared LAN, whose own hosts call it at `address`. */
  isOnLan: z.boolean().optional(),
  hostname: field.dnsLabel.optional(),
  isReady: z.boolean(),
  ports: portNumbers,
});

/** A ServiceExport of either API with its endpoints, or the `expose` entries of one name. */
export const localExport = description.extend({
  slice: z.string(),
  backends: z.array(backend),
  /** The address that the settings give it. */
  address: field.ipv4Address.optional(),
  /** As a KubeSlice ServiceExport declares them. */
  hubPorts: z.array(hubPort).optional(),
});

export type Backend = z.infer<typeof backend>;
export type LocalExport = z.infer<typeof localExport>;

/** One translated port. */
export interface Forward {
  address: Address;
  protocol: Protocol;
  port: number;
  /** New connections go to one of these, by equal chances. With none, they are dropped. */
  targets: Endpoint[];
  hasAffinity: boolean;
}

/** A local export once it has its addresses in the slice. */
export interface Placement {
  exported: LocalExport;
  offer: Offer;
  forwards: Forward[];
  /** The backend behind each endpoint that stands for one alone. */
  backendAt: ReadonlyMap<Address, Backend>;
  /** The addresses that were handed out for it. */
  leased: Address[];
  /** Some backend is left out, as no address was free. */
  lacksAddress: boolean;
}

/** How far a site is, where that is no measured round trip. */
export const distancesMs = {
  local: -1,
  /** A site that may be reachable, such as one behind a relay that tells nothing. */
  unknown: 1e9,
  down: Infinity,
} as const;

export interface SiteOffer {
  site: string;
  offer: Offer;
  distanceMs: number;
  source: "local" | "peer" | "relay" | "hub";
}

/** What the sites' offers come to. */
export interface Merged {
  ports: ServicePort[];
  traits?: Traits;
  /** The Multi-Cluster Services API's reasons, such as `PortConflict`. */
  conflicts: string[];
  /** The site whose export is the oldest. */
  winner: string;
}

/** A Service on the cluster network that leads to an import, or to one of its pods, through this pod. */
export interface DerivedService {
  name: string;
  /** For one pod: its site, and the first label of its name. */
  pod?: { site: string; label: string };
  /** `podPort` is absent for a port that cannot be translated. */
  ports: { port: ServicePort; podPort?: number }[];
  forwards: Forward[];
}

/** One name in one slice. */
export interface Service extends Merged {
  slice: string;
  namespace: string;
  name: string;
  /** Nearest first. */
  sites: SiteOffer[];
  placement?: Placement;
  isSpread: boolean;
  /** Those that the settings allow. */
  aliases: string[];
  /** Its namespace is one of the slice's in this cluster, so pods can call it. */
  isImported: boolean;
  derived: DerivedService[];
}

/** A service's id is SLICE/NAMESPACE/NAME, and its key is NAMESPACE/NAME. */
export function serviceId(slice: string, key: string): string {
  return `${slice}/${key}`;
}

export function parseServiceId(id: string): { slice: string; namespace: string; name: string; key: string } {
  const [slice = "", namespace = "", name = ""] = id.split("/");
  return { slice, namespace, name, key: `${namespace}/${name}` };
}

/** What the writers of Kubernetes objects know of the daemon's services. */
export interface ServiceView {
  service(id: string): Service | undefined;
  /** The NAMESPACE/NAME of each service in one of a slice's namespaces. */
  keysIn(slice: string, namespace: string): string[];
  /** The ids of the services that this site exports. */
  exportedIds(): string[];
  /** Whether the daemon runs the slice, and all of this site's exports into it are known. */
  knowsExports(slice: string): boolean;
  /** Whether a service that is absent is really gone, and not merely still to be heard of. */
  knowsImports(slice: string): boolean;
  /** A watch has something new. */
  onChange(): void;
  /** Problems have come or gone. */
  onProblems(): void;
}
