// A slice's layout: all that `pair` must remember between runs. It holds no secret.
import { createHash } from "node:crypto";
import { addressAt, lengthOf, prefixFrom, type Address, type Prefix } from "../../native/net/address.ts";
import type { QosProfile } from "../../tc/profile.ts";
import type { GatewayType } from "../credentials/profile.ts";

export const maxSites = 250;

export interface LayoutSite {
  name: string;
  /** Where the others dial it, best first. A site with none can only dial. */
  addresses: string[];
  /** Its part of the slice's subnet. */
  block: Prefix;
  /** Where it differs from the slice's. */
  qos?: Partial<QosProfile>;
}

export interface SitePair {
  server: string;
  client: string;
  /** The first of the server's two ports. */
  port: number;
  /** The revocation mark of the pair's Secrets. */
  revokedAt?: string;
}

/** What a removed site had and no other site has been given yet. */
export interface RemovedSite {
  name: string;
  block?: Prefix;
  pairs: SitePair[];
}

export interface Layout {
  slice: string;
  namespace: string;
  subnet: Prefix;
  /** The prefix length of a new site's block, while plenty of the subnet is free. */
  blockLength: number;
  /** Absent for OpenVPN. */
  type?: "wireguard";
  protocol: "udp" | "tcp";
  firstPort: number;
  /** How long new certificates last. */
  days: number;
  qos: QosProfile;
  relay?: string;
  sites: LayoutSite[];
  pairs: SitePair[];
  /** The longest gone first. */
  removed: RemovedSite[];
}

export type DraftSite = Omit<LayoutSite, "block"> & { block?: Prefix };

/** A layout whose new sites have no block and no pairs yet. */
export type Draft = Omit<Layout, "sites"> & { sites: DraftSite[] };

/** It depends on the slice's name, so that two slices at one site are unlikely to collide. */
export function defaultFirstPort(slice: string): number {
  return 30_000 + 2 * (createHash("sha256").update(slice).digest().readUInt16BE() % 500);
}

export function gatewayTypeOf({ type }: Pick<Layout, "type">): GatewayType {
  return type === "wireguard" ? "Wireguard" : "OpenVPN";
}

export function portsOf({ port }: SitePair): [number, number] {
  return [port, port + 1];
}

export function hasSite({ server, client }: SitePair, name: string): boolean {
  return server === name || client === name;
}

/** The same for two sites in either order. */
export function pairKey(one: string, other: string): string {
  return one < other ? `${one} ${other}` : `${other} ${one}`;
}

/** Where a block starts in the slice's /16. */
export function thirdOctet(block: Prefix): number {
  return Number(block.split(".")[2]);
}

/** The block's place among those of its size, which KubeSlice calls the cluster's octet. */
export function blockIndex(block: Prefix): number {
  return thirdOctet(block) >> (24 - lengthOf(block));
}

/** KubeSlice's number for a pair. It is not unique, and only names files. */
export function gatewayNumber(one: Prefix, other: Prefix): number {
  const indexes = [blockIndex(one), blockIndex(other)];
  const high = Math.max(...indexes);
  return Math.abs(((high - 1) * (high - 2)) / 2 + Math.min(...indexes));
}

/** The last /24 of the slice. Every pair has its two tunnel addresses there. */
export function tunnelNetwork(subnet: Prefix): Prefix {
  return prefixFrom(addressAt(subnet, 255 * 256), 24);
}

export function vpnAddress(subnet: Prefix, end: "network" | "server" | "client"): Address {
  return addressAt(tunnelNetwork(subnet), ["network", "server", "client"].indexOf(end));
}

export function gatewayName(slice: string, local: string, remote: string): string {
  return `${slice}-${local}-${remote}`;
}
