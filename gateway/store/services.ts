// The formats of leases.json, imports.json and exports.json.
import * as z from "zod";
import type { Address } from "../../native/net/address.ts";
import * as field from "../../native/parsing/fields.ts";
import type { StoredLeases } from "../services/catalog.ts";
import { localExport, type LocalExport } from "../services/model.ts";
import { offer, type Offer } from "../services/offer.ts";
import { part, type Part } from "../services/records.ts";
import { mapOf, type Codec } from "./state-file.ts";

/** What other sites offer. */
export interface ImportMemory {
  /** By gateway key. */
  peers: ReadonlyMap<string, { slice: string; peer: string; records: Record<string, Part> }>;
  /** By the service's id, and then by site. */
  hub: ReadonlyMap<string, Record<string, Offer>>;
}

/** What was last read from this cluster's API server. */
export interface ClusterMemory {
  /** By NAMESPACE/NAME. */
  exports: ReadonlyMap<string, LocalExport>;
  /** Of the Services that lead to imports, likewise. */
  clusterIps: ReadonlyMap<string, Address>;
  /** By namespace. */
  podAddresses: ReadonlyMap<string, Address[]>;
  /** The cluster may hold objects that were written for imports or for isolation. */
  hasObjects: boolean;
}

const numbers = z.record(z.string(), z.int().nonnegative());

export const leasesCodec: Codec<StoredLeases> = {
  empty: { addresses: new Map(), ports: {} },
  schema: z.object({ addresses: mapOf(numbers), ports: numbers }),
  serialise: ({ addresses, ports }) => ({ addresses: Object.fromEntries(addresses), ports }),
};

export const importsCodec: Codec<ImportMemory> = {
  empty: { peers: new Map(), hub: new Map() },
  schema: z.object({
    peers: mapOf(z.object({ slice: z.string(), peer: z.string(), records: z.record(z.string(), part) })),
    hub: mapOf(z.record(z.string(), offer)),
  }),
  serialise: ({ peers, hub }) => ({ peers: Object.fromEntries(peers), hub: Object.fromEntries(hub) }),
};

export const exportsCodec: Codec<ClusterMemory> = {
  empty: { exports: new Map(), clusterIps: new Map(), podAddresses: new Map(), hasObjects: false },
  schema: z.object({
    exports: mapOf(localExport),
    clusterIps: mapOf(field.ipv4Address),
    podAddresses: mapOf(z.array(field.ipv4Address)),
    hasObjects: z.boolean(),
  }),
  serialise: ({ exports, clusterIps, podAddresses, hasObjects }) => ({
    exports: Object.fromEntries(exports),
    clusterIps: Object.fromEntries(clusterIps),
    podAddresses: Object.fromEntries(podAddresses),
    hasObjects,
  }),
};
