// Applies what one run of `pair` asks for to the layout. It is pure.
import { Failure } from "../../native/errors/failure.ts";
import { knownPrefix, type Prefix } from "../../native/net/address.ts";
import { didYouMean } from "../../native/parsing/near-miss.ts";
import type { QosProfile } from "../../tc/profile.ts";
import { placeSites, withEqualBlocks } from "./blocks.ts";
import { layoutFaults } from "./layout-rules.ts";
import { defaultFirstPort, hasSite, pairKey, portsOf, type Draft, type DraftSite, type Layout } from "./layout.ts";
import { addPairs, type BusyPorts } from "./ports.ts";

/** The request is wrong in itself, whatever the folder holds. */
export class RequestError extends Failure {}

/** What is left out stays as the layout has it. */
export interface FleetRequest {
  slice: string;
  /** All of the slice's sites. On a later run, they replace all keys if none of them is new. */
  sites?: DraftSite[];
  add?: DraftSite[];
  remove?: string[];
  /** Sites' names, or `all`. */
  renew?: string[];
  /** The keys that are replaced end at once. With `sites`, all are replaced. */
  revoke?: boolean;
  /** False for none. */
  relay?: string | false;
  /** For the sites that this run adds. A first run's stays the slice's own. */
  blockLength?: number;
  maxClusters?: number;
  subnet?: Prefix;
  firstPort?: number;
  type?: "openvpn" | "wireguard";
  settings?: Partial<Pick<Layout, "namespace" | "protocol" | "days">>;
  qos?: Partial<QosProfile>;
}

export interface FleetChange {
  layout: Layout;
  /** By `pairKey`, the pairs that are new, or whose keys were asked to be replaced. */
  renewed: Set<string>;
}

const defaultMaxClusters = 16;

function lengthFor(maxClusters: number): number {
  return 16 + Math.ceil(Math.log2(maxClusters));
}

function emptyLayout({ slice, subnet, blockLength, maxClusters, firstPort }: FleetRequest): Draft {
  return {
    slice,
    namespace: "kubeslice-default",
    subnet: subnet ?? knownPrefix("10.1.0.0/16"),
    blockLength: blockLength ?? lengthFor(maxClusters ?? defaultMaxClusters),
    protocol: "udp",
    firstPort: firstPort ?? defaultFirstPort(slice),
    days: 825,
    qos: { ceilingKbps: 0, guaranteedKbps: 0, priority: 1, dscpClass: "Default" },
    sites: [],
    pairs: [],
    removed: [],
  };
}

function refuseMoves(held: Draft, { subnet, maxClusters, firstPort, sites }: FleetRequest): void {
  const refuse = (flag: string, what: string, now: string, remedy: string = ""): never => {
    throw new Failure(`${flag} would move ${what}, and those never move: ${now}. Leave the flag out.${remedy}`);
  };
  if (subnet !== undefined && subnet !== held.subnet)
    refuse(`--subnet ${subnet}`, "the sites' blocks", `the slice has ${held.subnet}`);
  if (maxClusters !== undefined && lengthFor(maxClusters) !== held.blockLength) {
    const remedy = " A new site gets a block that is free, and --block sets its size.";
    refuse(`--max-clusters ${maxClusters}`, "the sites' blocks", `the slice is cut into /${held.blockLength}s`, remedy);
  }
  if (firstPort !== undefined && firstPort !== held.firstPort)
    refuse(`--port ${firstPort}`, "the servers' ports", `they start at ${held.firstPort}`);
  const leftOut = held.sites.filter(({ name }) => sites?.every((site) => site.name !== name)).map(({ name }) => name);
  if (leftOut.length > 0)
    throw new Failure(
      `--site leaves out ${leftOut.join(", ")}. Name every site, or use --add, --remove or --renew without --site.`,
    );
}

function requireSite({ sites, slice }: Draft, flag: string, name: string): void {
  const names = sites.map((site) => site.name);
  if (!names.includes(name))
    throw new Failure(
      `${flag} ${name}: the slice ${slice} has no such site.${didYouMean(name, names) || " Its layout lists them."}`,
    );
}

function withoutSite(draft: Draft, name: string): Draft {
  requireSite(draft, "--remove", name);
  const block = draft.sites.find((site) => site.name === name)?.block;
  const pairs = draft.pairs
    .filter((pair) => hasSite(pair, name))
    .map(({ server, client, port }) => ({ server, client, port }));
  return {
    ...draft,
    relay: draft.relay === name ? undefined : draft.relay,
    sites: draft.sites.filter((site) => site.name !== name),
    pairs: draft.pairs.filter((pair) => !hasSite(pair, name)),
    removed: [...draft.removed, { name, block, pairs }],
  };
}

/** The known sites keep their order and their blocks, however `--site` lists them. */
function withSites(draft: Draft, { sites = [], add = [] }: FleetRequest): Draft {
  const isKnown = (site: DraftSite): boolean => draft.sites.some(({ name }) => name === site.name);
  const again = add.find(isKnown)?.name;
  if (again)
    throw new Failure(
      `--add ${again}: the slice has that site. For new keys, use --renew ${again}. For another address, edit the layout.`,
    );
  const known = draft.sites.map((site) => ({ ...site, ...sites.find(({ name }) => name === site.name) }));
  return { ...draft, sites: [...known, ...sites.filter((site) => !isKnown(site)), ...add] };
}

function refuseUnsound(draft: Draft, hasNewSites: boolean): void {
  const [fault] = layoutFaults(draft);
  if (fault) throw new RequestError(fault.message.replace(/^(the|two|a|expected) /, (word) => capitalized(word)));
  if (draft.sites.some(({ name, block }) => name === "all" && !block))
    throw new RequestError("A site cannot be called all, as --renew takes that name for every site. Choose another.");
  if (hasNewSites && draft.sites.every(({ addresses }) => addresses.length === 0)) {
    const names = draft.sites.map(({ name }) => name).join(" and ");
    throw new RequestError(`${names} have no address, so they cannot reach each other. Give one as NAME=ADDRESS.`);
  }
}

function refuseBusyPorts({ pairs, protocol }: Draft, busy: BusyPorts): void {
  const pair = pairs.find((one) => portsOf(one).some((port) => busy.get(one.server)?.includes(port)));
  if (pair)
    throw new Failure(
      `--protocol ${protocol}: ${pair.server} has ${protocol} port ${pair.port} for another slice, and ports never move. Leave the flag out.`,
    );
}

function capitalized(text: string): string {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

/**
 * Returns the layout after the request. `held` is the layout before it, or undefined on a first run. `now` is the
 * revocation mark for the pairs that need a new one. Throws a Failure, with the remedy, if the request would move a
 * block or a port, or cannot be met.
 */
export function applyRequest(
  held: Draft | undefined,
  request: FleetRequest,
  now: string,
  busy: BusyPorts = new Map(),
): FleetChange {
  if (held) refuseMoves(held, request);
  const { remove = [], renew = [], relay, revoke, blockLength } = request;
  let draft = withSites(remove.reduce(withoutSite, held ?? emptyLayout(request)), request);
  draft = { ...draft, ...request.settings, qos: { ...draft.qos, ...request.qos } };
  if (request.type !== undefined) draft.type = request.type === "wireguard" ? request.type : undefined;
  if (draft.type === "wireguard" && request.settings?.days !== undefined)
    throw new RequestError("--days is for certificates, and WireGuard's keys never expire. Leave it out.");
  if (relay !== undefined) draft.relay = relay || undefined;
  for (const name of renew.filter((one) => one !== "all")) requireSite(draft, "--renew", name);
  const hasNewSites = draft.sites.some(({ block }) => block === undefined);
  if (blockLength !== undefined && !hasNewSites && blockLength !== draft.blockLength)
    throw new Failure("--block sizes a new site's block, and this run adds no site. A site's block never moves.");
  refuseUnsound(draft, hasNewSites);
  if (draft.protocol !== held?.protocol) refuseBusyPorts(draft, busy);

  if (!held && blockLength === undefined) draft = withEqualBlocks(draft, request.maxClusters !== undefined);
  const { sites, removed: afterBlocks } = placeSites(draft, blockLength);
  const { added, removed } = addPairs({ ...draft, sites, removed: afterBlocks }, busy);

  const renewsAll = renew.includes("all") || (request.sites !== undefined && (revoke === true || !hasNewSites));
  const renewed = new Set(draft.pairs.filter((pair) => renewsAll || renew.some((name) => hasSite(pair, name))));
  const pairs = [
    ...draft.pairs.map((pair) => (revoke && renewed.has(pair) ? { ...pair, revokedAt: now } : pair)),
    // A new pair of a running slice may have the names of an earlier one. A peer that never saw that one go would
    // take this for a change of keys, and go on accepting the old ones. So it is always marked.
    ...added.map((pair) => (held || revoke ? { ...pair, revokedAt: now } : pair)),
  ];
  const stillRemoved = removed.filter(
    (gone) => sites.every(({ name }) => name !== gone.name) && (gone.block ?? gone.pairs.length > 0),
  );
  return {
    layout: { ...draft, sites, pairs, removed: stillRemoved },
    renewed: new Set([...renewed, ...added].map(({ server, client }) => pairKey(server, client))),
  };
}
