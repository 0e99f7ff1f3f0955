// What the sites' files say of the layout. The running sites have those files, so the layout must agree with them.
import { Failure } from "../../native/errors/failure.ts";
import type { Prefix } from "../../native/net/address.ts";
import { decode } from "../../native/parsing/decode.ts";
import { dig } from "../../native/parsing/dig.ts";
import type { Origin } from "../../native/parsing/origin.ts";
import type { Resource } from "../../native/parsing/resource.ts";
import { revocationMarkOf } from "../credentials/revocation.ts";
import { gatewaySchema, sliceConfigSchema } from "../slices/schemas.ts";
import { refuseFaults } from "./layout-file.ts";
import { isSiteName, type Fault } from "./layout-rules.ts";
import { gatewayName, pairKey, type Draft, type Layout, type SitePair } from "./layout.ts";
import { fileKinds, type HeldFiles } from "./site-files.ts";

/** Each fact has the place where it was read. */
type Found<Fact> = Fact & { place: string };

export interface Evidence {
  configs: Found<Pick<Layout, "namespace" | "subnet" | "qos"> & { site: string }>[];
  /** Once for each time that a site is named. `isDialled` is set where a client names it. */
  sites: Found<{ name: string; block: Prefix; addresses?: string[]; isDialled?: boolean; isRelay?: boolean }>[];
  /** Once for each end whose file is there. */
  pairs: Found<{ pair: SitePair; type: Layout["type"]; protocol: Layout["protocol"]; site: string }>[];
}

/** The revocation mark that both of a pair's Secrets have reached. One that is not there does not count. */
function sharedMark(slice: string, files: HeldFiles, one: string, other: string): string | undefined {
  const markAt = (local: string, remote: string): string[] => {
    const name = gatewayName(slice, local, remote);
    const secret = files.get(local)?.secrets?.resources.find((held) => held.name === name);
    return secret ? [revocationMarkOf(secret.body) ?? ""] : [];
  };
  const [earliest] = [...markAt(one, other), ...markAt(other, one)].sort();
  return earliest === "" ? undefined : earliest;
}

function addConfig(evidence: Evidence, site: string, { namespace, body, origin }: Resource): void {
  const spec = decode(sliceConfigSchema, body, origin, "warn").value?.spec;
  if (!spec) return;
  const { sliceSubnet: subnet, clusterSubnetCIDR: block, qosProfileDetails: details } = spec;
  const { bandwidthCeilingKbps: ceilingKbps, bandwidthGuaranteedKbps: guaranteedKbps, priority, dscpClass } = details;
  const place = origin.locate([]);
  evidence.configs.push({ site, namespace, subnet, qos: { ceilingKbps, guaranteedKbps, priority, dscpClass }, place });
  if (block) evidence.sites.push({ name: site, block, place });
}

function addGateway(
  evidence: Evidence,
  site: string,
  { body, origin }: Resource,
  markWith: (peer: string) => string | undefined,
): void {
  const spec = decode(gatewaySchema, body, origin, "warn").value?.spec;
  if (!spec) return;
  const { localGatewayConfig: local, remoteGatewayConfig: remote } = spec;
  const [server, client] = spec.gatewayHostType === "Server" ? [local, remote] : [remote, local];
  const [port] = server.ports;
  if (port === undefined || local.clusterName !== site || !isSiteName(remote.clusterName)) return;
  const place = origin.locate([]);
  for (const end of [local, remote]) {
    const isDialled = end === remote && end === server;
    const isRelay = end === remote && dig(body, "spec", "routeEntireSliceSubnet") === true;
    const { clusterName: name, gatewaySubnet: block, nodeIps: addresses } = end;
    evidence.sites.push({ name, block, addresses, isDialled, isRelay, place });
  }
  const pair = {
    server: server.clusterName,
    client: client.clusterName,
    port,
    revokedAt: markWith(remote.clusterName),
  };
  const type = spec.gatewayType === "Wireguard" ? "wireguard" : undefined;
  evidence.pairs.push({ pair, type, protocol: spec.gatewayProtocol === "TCP" ? "tcp" : "udp", site, place });
}

/** Collects the facts of the resources that can be read. */
export function evidenceOf(slice: string, files: HeldFiles): Evidence {
  const evidence: Evidence = { configs: [], sites: [], pairs: [] };
  for (const [site, held] of files) {
    for (const resource of held.resources?.resources ?? []) {
      if (resource.kind === "WorkerSliceConfig") addConfig(evidence, site, resource);
      if (resource.kind === "WorkerSliceGateway")
        addGateway(evidence, site, resource, (peer) => sharedMark(slice, files, site, peer));
    }
  }
  return evidence;
}

/** Whether a site's files are whole, and have no trace of its gateway to `peer`. Its Secrets may be away. */
function hasDropped(slice: string, files: HeldFiles, site: string, peer: string): boolean {
  const name = gatewayName(slice, site, peer);
  return fileKinds.every((kind) => {
    const held = files.get(site)?.[kind];
    if (!held) return kind === "secrets";
    return !held.isDamaged && held.resources.every((resource) => resource.name !== name);
  });
}

/** Returns the edits of the layout that would move the subnet, a block or a port. */
function movesIn(draft: Draft, { configs, sites, pairs }: Evidence): Fault[] {
  const config = configs.find(({ subnet }) => subnet !== draft.subnet);
  if (config)
    return [{ path: ["subnet"], message: `${config.place} has ${config.subnet}, and the subnet never moves.` }];
  const movedBlocks = draft.sites.flatMap(({ name, block }, index): Fault | [] => {
    const other = sites.find((found) => found.name === name && found.block !== block);
    if (!other) return [];
    const message = `${other.place} has ${other.block} for ${name}, and a block never moves. For another, --remove the site and --add it with --block.`;
    return { path: ["sites", index, "block"], message };
  });
  const indexes = new Map(draft.pairs.map(({ server, client }, index) => [pairKey(server, client), index]));
  const movedPorts = new Map<number, Fault>();
  for (const { pair, place } of pairs) {
    const index = indexes.get(pairKey(pair.server, pair.client)) ?? -1;
    const { server, port } = draft.pairs[index] ?? pair;
    const message = `${place} has port ${pair.port} at ${pair.server} for ${pair.client}, and a port never moves.`;
    if (server !== pair.server || port !== pair.port) movedPorts.set(index, { path: ["pairs", index], message });
  }
  return [...movedBlocks, ...movedPorts.values()];
}

/**
 * Checks an edited layout against the sites' files, and returns it with the blocks and pairs that it has lost. Throws
 * if it would move anything, or if it has lost a site: only `--remove` may cut a site off.
 *
 * A pair that the files have dropped, as when an older layout is put back, is marked as revoked `now`, like any new one.
 */
export function reconcile(draft: Draft, origin: Origin, files: HeldFiles, now: string): Draft {
  const evidence = evidenceOf(draft.slice, files);
  const names = new Set(draft.sites.map(({ name }) => name));
  const named = [...files.keys(), ...evidence.sites.map(({ name }) => name)];
  const lost = named.find((name) => !names.has(name) && draft.removed.every((gone) => gone.name !== name));
  if (lost !== undefined)
    throw new Failure(
      `${origin.locate(["sites"])}: ${lost} is not under sites, but the sites' folders have it. Put it back. To cut it ` +
        `off, then use --remove ${lost}. If its folder is only left over, delete that.`,
    );
  const sites = draft.sites.map((site) => ({
    ...site,
    block: site.block ?? evidence.sites.find(({ name }) => name === site.name)?.block,
  }));
  const marked = draft.pairs.map((pair) => {
    const { server, client } = pair;
    const isBack = hasDropped(draft.slice, files, server, client) || hasDropped(draft.slice, files, client, server);
    return isBack ? { ...pair, revokedAt: now } : pair;
  });
  const pairs = new Map(marked.map((pair) => [pairKey(pair.server, pair.client), pair]));
  for (const { pair } of evidence.pairs) {
    const key = pairKey(pair.server, pair.client);
    if (names.has(pair.server) && names.has(pair.client) && !pairs.has(key)) pairs.set(key, pair);
  }
  const whole = { ...draft, sites, pairs: [...pairs.values()] };
  refuseFaults(movesIn(whole, evidence), origin);
  return whole;
}
