// One run of `pair`: from the request and what `--out` holds, to the files that must change.
import { join } from "node:path";
import { Failure } from "../../native/errors/failure.ts";
import { differenceOf } from "./difference.ts";
import { evidenceOf } from "./evidence.ts";
import { layoutFileOf, portsOfOtherSlices, readHeldSlice, readLayout, type HeldSlice } from "./held.ts";
import { formatLayout } from "./layout-file.ts";
import { pairKey, type Draft, type Layout, type SitePair } from "./layout.ts";
import { applyRequest, type FleetRequest } from "./request.ts";
import { resourcesOf } from "./resources.ts";
import { FleetSecrets } from "./secrets.ts";
import { fileKinds, formatDocuments, layoutSuffix, siteFile } from "./site-files.ts";
import type { FileWrite } from "./transaction.ts";

export interface FleetPlan {
  /** Undefined on a first run. */
  before: Draft | undefined;
  layout: Layout;
  /** The folder had no layout, and this one is made from its files. */
  isTakenUp: boolean;
  /** The pairs that get new keys without being asked to, as their Secrets cannot be kept. */
  repaired: SitePair[];
  /** The sites whose Secrets are not under `--out`, and stay so. */
  away: ReadonlySet<string>;
  writes: FileWrite[];
}

function refuseWrongRun(out: string, { slice, sites }: FleetRequest, force: boolean, held: HeldSlice): void {
  if (sites && !force && (held.draft ?? held.files.size > 0))
    throw new Failure(
      `The slice ${slice} exists in ${out}. Change it with --add, --remove or --renew, without --site. Or add --force, ` +
        "which adds the sites that are new, and if none is, gives every pair new keys.",
    );
  if (!sites && !held.draft)
    throw new Failure(
      `There is no ${layoutFileOf(out, slice)}, and no site's files to make it from. Check --slice and --out, or start ` +
        "the slice with --site for each of two or more sites.",
    );
}

/**
 * Returns the sites whose Secrets are not here, as when they are kept off this machine. They keep their keys, unless
 * the slice's namespace, type or protocol has changed, which a Secret names.
 */
function sitesWithKeysAway({ files }: HeldSlice, { slice, sites, namespace, type, protocol }: Layout): Set<string> {
  const { configs, pairs } = evidenceOf(slice, files);
  const areOutdated =
    configs.some((one) => one.namespace !== namespace) ||
    pairs.some((one) => one.type !== type || one.protocol !== protocol);
  return new Set(sites.flatMap(({ name }) => (areOutdated || files.get(name)?.secrets ? [] : name)));
}

/** Throws if a pair that was not asked to have new keys has a Secret that cannot be read. It may only be encrypted. */
function refuseUnreadable(out: string, slice: string, secrets: FleetSecrets, pairs: readonly SitePair[]): void {
  for (const pair of pairs) {
    const site = secrets.unreadableAt(pair);
    if (site !== undefined)
      throw new Failure(
        `${join(out, siteFile(slice, site, "secrets"))} has no usable keys for ${pair.server} with ${pair.client}. If it is ` +
          `encrypted, decrypt it first. If it is damaged, add --renew ${site}, which gives that site new keys.`,
      );
  }
}

/** Returns the pairs that need new keys, and takes their sites out of `away`, as those get whole new Secrets. */
function pairsToRenew(
  layout: Layout,
  secrets: FleetSecrets,
  asked: readonly SitePair[],
  away: Set<string>,
): SitePair[] {
  const renewed = new Set(asked);
  for (let count = -1; count !== away.size;) {
    count = away.size;
    for (const pair of layout.pairs) {
      if (!renewed.has(pair) && secrets.canKeep(pair, away)) continue;
      renewed.add(pair);
      away.delete(pair.server);
      away.delete(pair.client);
    }
  }
  return [...renewed];
}

/** A site's Secrets come before its gateways, so that a daemon that watches the folder never waits for one. */
function siteWrites(
  layout: Layout,
  { files }: HeldSlice,
  secrets: FleetSecrets,
  away: ReadonlySet<string>,
): FileWrite[] {
  const { slice, sites } = layout;
  const changed = sites.flatMap((site) =>
    fileKinds.flatMap((kind): FileWrite | [] => {
      if (kind === "secrets" && away.has(site.name)) return [];
      const file = siteFile(slice, site.name, kind);
      const held = files.get(site.name)?.[kind];
      const wanted = kind === "secrets" ? secrets.of(site.name) : resourcesOf(layout, site);
      if (held && !differenceOf(file, held, wanted)) return [];
      return { file, text: formatDocuments(wanted), isSecret: kind === "secrets" };
    }),
  );
  const deleted = [...files]
    .filter(([name]) => sites.every((site) => site.name !== name))
    .flatMap(([name, held]) =>
      fileKinds.filter((kind) => held[kind]).map((kind) => ({ file: siteFile(slice, name, kind) })),
    );
  return [...changed, ...deleted];
}

/**
 * Works out a run, and makes its new keys. It writes nothing. `onKeys` is told how many pairs get new keys, before they
 * are made. Throws a Failure if the request is refused.
 */
export async function planRun(
  out: string,
  request: FleetRequest,
  force: boolean,
  onKeys: (pairs: number) => void,
): Promise<FleetPlan> {
  const { slice } = request;
  const held = readHeldSlice(out, request);
  refuseWrongRun(out, request, force, held);
  const protocol = request.settings?.protocol ?? held.draft?.protocol ?? "udp";
  const names = [held.draft?.sites, request.sites, request.add].flatMap((sites = []) => sites.map(({ name }) => name));
  const busy = portsOfOtherSlices(out, slice, protocol, names);
  const { layout, renewed } = applyRequest(held.draft, request, held.mark, busy);

  const revoked = new Set(layout.pairs.filter(({ revokedAt }) => revokedAt === held.mark));
  const asked = layout.pairs.filter((pair) => revoked.has(pair) || renewed.has(pairKey(pair.server, pair.client)));
  const secrets = new FleetSecrets(layout, held.files, revoked);
  const away = sitesWithKeysAway(held, layout);
  const toRenew = pairsToRenew(layout, secrets, asked, away);
  const repaired = toRenew.slice(asked.length);
  refuseUnreadable(out, slice, secrets, repaired);
  onKeys(toRenew.length);
  await secrets.renew(toRenew);
  // Making keys can take minutes, and the lock does not hold between containers or against an editor.
  if (readLayout(out, slice)?.text !== held.written?.text)
    throw new Failure(`${layoutFileOf(out, slice)} was changed meanwhile. Nothing is written. Run this again.`);

  const writes = siteWrites(layout, held, secrets, away);
  if (!held.written || formatLayout(held.written.draft) !== formatLayout(layout))
    writes.push({ file: slice + layoutSuffix, text: formatLayout(layout, held.written?.text) });
  const isTakenUp = held.draft !== undefined && !held.written;
  return { before: held.draft, layout, isTakenUp, repaired, away, writes };
}
