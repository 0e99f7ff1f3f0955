// Lays a slice out as KubeSlice's controller does: a block of the subnet for each site, and a full mesh.
import { createHash } from "node:crypto";
import { addressAt, lengthOf, prefixFrom, type Address, type Prefix } from "../../native/net/address.ts";
import type { QosProfile } from "../../tc/profile.ts";

export interface SliceRequest {
  slice: string;
  namespace: string;
  subnet: Prefix;
  /** A site with no address can only dial. */
  sites: { name: string; addresses: string[] }[];
  maxClusters: number;
  protocol: "udp" | "tcp";
  firstPort?: number;
  qos: QosProfile;
  days: number;
}

export interface PlacedSite {
  name: string;
  addresses: string[];
  index: number;
  subnet: Prefix;
}

export interface SitePair {
  server: PlacedSite;
  client: PlacedSite;
  gatewayNumber: number;
  ports: [number, number];
}

/** Gives each site its block of the slice's subnet, in the order of the request. */
export function placeSites({ subnet, sites, maxClusters }: SliceRequest): PlacedSite[] {
  const length = lengthOf(subnet) + Math.ceil(Math.log2(maxClusters));
  return sites.map((site, index) => ({
    ...site,
    index,
    subnet: prefixFrom(addressAt(subnet, index * 2 ** (32 - length)), length),
  }));
}

/**
 * Pairs every two sites, and picks their ports. The earlier site is the server, unless only the later has an address.
 * Two sites without an address get no pair.
 */
export function pairSites({ slice, firstPort }: SliceRequest, sites: readonly PlacedSite[]): SitePair[] {
  // The default ports depend on the slice's name, so that two slices at one site are unlikely to collide.
  const base = firstPort ?? 30_000 + 2 * (createHash("sha256").update(slice).digest().readUInt16BE() % 500);
  // A pair's ports follow from its place alone, so a site added at the end moves no port.
  return sites.flatMap((later) =>
    sites.slice(0, later.index).flatMap((earlier): SitePair | [] => {
      if (earlier.addresses.length + later.addresses.length === 0) return [];
      const port = base + 2 * ((later.index * (later.index - 1)) / 2 + earlier.index);
      const server = earlier.addresses.length > 0 ? earlier : later;
      const client = server === earlier ? later : earlier;
      const gatewayNumber = ((later.index - 1) * (later.index - 2)) / 2 + earlier.index;
      return { server, client, gatewayNumber: Math.abs(gatewayNumber), ports: [port, port + 1] };
    }),
  );
}

export function vpnAddress({ subnet }: SliceRequest, end: "network" | "server" | "client"): Address {
  return addressAt(subnet, 255 * 256 + ["network", "server", "client"].indexOf(end));
}

export function gatewayName({ slice }: SliceRequest, local: PlacedSite, remote: PlacedSite): string {
  return `${slice}-${local.name}-${remote.name}`;
}
