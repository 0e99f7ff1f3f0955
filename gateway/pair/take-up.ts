// Makes the layout of a folder that has none, from the sites' files.
import { isDeepStrictEqual } from "node:util";
import { distinct } from "../../native/collections/diff.ts";
import { Failure } from "../../native/errors/failure.ts";
import { lengthOf } from "../../native/net/address.ts";
import type { QosProfile } from "../../tc/profile.ts";
import { readOpenVpnProfile } from "../credentials/openvpn-profile.ts";
import { evidenceOf, type Evidence } from "./evidence.ts";
import { layoutFaults } from "./layout-rules.ts";
import {
  blockIndex,
  defaultFirstPort,
  pairKey,
  thirdOctet,
  type Layout,
  type LayoutSite,
  type SitePair,
} from "./layout.ts";
import { wantedPairs } from "./ports.ts";
import type { HeldFiles } from "./site-files.ts";

const dayMs = 86_400_000;
const firstUserPort = 1024;

function commonest<Item>(items: readonly Item[]): Item | undefined {
  const countOf = (item: Item): number => items.filter((other) => isDeepStrictEqual(item, other)).length;
  return distinct(items, (item) => JSON.stringify(item)).sort((one, other) => countOf(other) - countOf(one))[0];
}

/** Throws if two files disagree, as those of two runs may. */
function refuseConflicts({ sites, pairs }: Evidence, files: HeldFiles): void {
  const refuse = (conflict: string): never => {
    throw new Failure(
      `${conflict}, so they are not of one run of pair. Delete the folder that the running sites do not go by, such as ` +
        "that of a site that has left the slice.",
    );
  };
  const firstOfSite = new Map(sites.toReversed().map((site) => [site.name, site]));
  for (const { name, block, place } of sites) {
    const first = firstOfSite.get(name);
    if (first && first.block !== block) refuse(`${first.place} gives ${name} ${first.block} and ${place} ${block}`);
  }
  const byEnd = new Map(pairs.map((end) => [`${end.site} ${pairKey(end.pair.server, end.pair.client)}`, end]));
  for (const { pair, site, place } of pairs) {
    const peer = site === pair.server ? pair.client : pair.server;
    const other = byEnd.get(`${peer} ${pairKey(site, peer)}`);
    if (!other && files.get(peer)?.resources?.isDamaged === false)
      refuse(`${place} pairs ${site} with ${peer}, whose own files do not`);
    if (other && (other.pair.server !== pair.server || other.pair.port !== pair.port))
      refuse(`${place} and ${other.place} have different ports`);
  }
}

function sitesOf({ sites, configs }: Evidence, qos: QosProfile): LayoutSite[] {
  // What the clients dial counts first, as that is what works.
  const best = [...sites.filter(({ isDialled }) => isDialled), ...sites.filter(({ addresses }) => addresses), ...sites];
  return distinct(best, ({ name }) => name)
    .sort((one, other) => thirdOctet(one.block) - thirdOctet(other.block))
    .map(({ name, block, addresses = [] }) => {
      const own = Object.entries(configs.find(({ site }) => site === name)?.qos ?? {});
      const differing = own.filter(([key, value]) => value !== qos[key as keyof QosProfile]);
      return { name, addresses, block, qos: differing.length > 0 ? Object.fromEntries(differing) : undefined };
    });
}

/**
 * The `--port` that gave these pairs. A folder without a layout usually has a pair's ports at an offset that follows
 * from its two blocks, and the first offsets may be unused. Otherwise it is the lowest port.
 */
function firstPortOf(sites: readonly LayoutSite[], pairs: readonly SitePair[]): number | undefined {
  const indexes = new Map(sites.map(({ name, block }) => [name, blockIndex(block)]));
  const bases = pairs.map(({ server, client, port }) => {
    const ends = [server, client].map((name) => indexes.get(name) ?? 0);
    const high = Math.max(...ends);
    return port - high * (high - 1) - 2 * Math.min(...ends);
  });
  const [base] = bases;
  const isUsual = bases.every((other) => other === base && other >= firstUserPort);
  return isUsual ? base : pairs.reduce((least, { port }) => Math.min(least, port), Infinity);
}

/** How long the first usable certificate was made for. It is valid from the day before. */
function daysOf(files: HeldFiles): number | undefined {
  for (const secret of [...files.values()].flatMap(({ secrets }) => secrets?.resources ?? [])) {
    const { value } = readOpenVpnProfile(secret);
    if (value) return Math.max(1, Math.round((value.validUntilMs - value.validFromMs) / dayMs) - 1);
  }
  return undefined;
}

/**
 * Returns the layout that the files have, or undefined if none of them can be read. A site whose folder was taken away
 * is known from its peers' files. Throws if the files disagree, or leave a pair's ports unknown.
 */
export function takeUp(slice: string, files: HeldFiles): Layout | undefined {
  const evidence = evidenceOf(slice, files);
  const [config] = evidence.configs;
  const qos = commonest(evidence.configs.map((found) => found.qos));
  if (!config || !qos) return undefined;
  refuseConflicts(evidence, files);
  const sites = sitesOf(evidence, qos);
  const known = new Map(evidence.pairs.map(({ pair }) => [pairKey(pair.server, pair.client), pair]));
  const layout: Layout = {
    slice,
    namespace: config.namespace,
    subnet: config.subnet,
    blockLength: lengthOf(sites[0]?.block ?? config.subnet),
    type: evidence.pairs[0]?.type,
    protocol: evidence.pairs[0]?.protocol ?? "udp",
    firstPort: firstPortOf(sites, [...known.values()]) ?? defaultFirstPort(slice),
    days: daysOf(files) ?? 825,
    qos,
    relay: evidence.sites.find(({ isRelay }) => isRelay)?.name,
    sites,
    pairs: [...known.values()],
    removed: [],
  };
  const [fault] = layoutFaults(layout);
  if (fault) throw new Failure(`The files beside ${config.place} do not make one slice: ${fault.message}`);
  layout.pairs = wantedPairs(layout).map(([one, other]) => {
    const pair = known.get(pairKey(one.name, other.name));
    if (pair) return pair;
    throw new Failure(
      `No file has the ports of ${one.name} and ${other.name}. Put back the ${slice}.yaml of one of them, in its folder.`,
    );
  });
  return layout;
}
