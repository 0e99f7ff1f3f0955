// Services by name with no daemon: the site bravo, in a slice with alpha and charlie.
import { Catalog } from "../../gateway/services/catalog.ts";
import { rangeOf, toAddress, toNumber } from "../../gateway/services/ranges.ts";

export const http = { name: "http", protocol: "TCP", port: 80 };
export const peers = [
  { site: "alpha", gatewayKey: "to-alpha", part: "10.1.0.0/20" },
  { site: "charlie", gatewayKey: "to-charlie", part: "10.1.32.0/20" },
];

export function scopeWith(more = {}) {
  return {
    slice: "red",
    subject: { object: "WorkerSliceConfig/red-bravo" },
    site: "bravo",
    subnet: "10.1.0.0/16",
    localSubnet: "10.1.16.0/20",
    namespaces: ["retail"],
    podAddress: "10.244.1.2",
    hasSets: true,
    named: new Map(),
    addresses: { ranges: [rangeOf("10.1.16.0/28")], taken: [rangeOf("10.1.16.1")] },
    takenPorts: [],
    forbidden: ["127.0.0.0/8", "10.244.1.2", "10.1.0.0/16"].map(rangeOf),
    aliases: [],
    spread: [],
    peers,
    transit: false,
    ...more,
  };
}

/** An endpoint may be given as its address. */
export function offerFrom(site, endpoints, { distanceMs = 10, source = "peer", ...more } = {}) {
  const listed = endpoints.map((one) => (typeof one === "string" ? { address: one } : one));
  return { site, distanceMs, source, offer: { ports: [http], endpoints: listed, ...more } };
}

/** A backend may be given as its address. By default it is ready, and serves the first port on 8080. */
export function exportWith(backends, more = {}) {
  const listed = backends.map((one) => ({
    isReady: true,
    ports: [8080],
    ...(typeof one === "string" ? { address: one } : one),
  }));
  return { slice: "red", ports: [http], backends: listed, ...more };
}

export function newCatalog(stored = { addresses: new Map(), ports: {} }) {
  return new Catalog(stored, 0);
}

/** Works out one name, and returns its service and its problems. */
export function resolve(
  { exported, remote = [], scope = scopeWith(), name = "web", namespace = "retail", nowMs = 0 },
  catalog = newCatalog(),
) {
  const id = `${scope.slice}/${namespace}/${name}`;
  const service = catalog.update(id, { scope, exported, remote }, nowMs);
  const problems = catalog.problems.get(id) ?? [];
  return { service, problems, codes: problems.map(({ code }) => code) };
}

export const times = (count, make) => Array.from({ length: count }, (_, index) => make(index));
export const addressesFrom = (first, count) => times(count, (index) => toAddress(toNumber(first) + index));
export const portsUpTo = (count) => times(count, (index) => ({ name: `p${index}`, protocol: "TCP", port: index + 1 }));
export const admin = { name: "admin", protocol: "TCP", port: 81 };
