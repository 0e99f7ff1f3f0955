// One run of `pair`: from the request and what `--out` holds, to the files that must change.
import { isDeepStrictEqual } from "node:util";
import { Failure } from "../../native/errors/failure.ts";
import { differenceOf } from "./difference.ts";
import { layoutFileOf, portsOfOtherSlices, readHeldSlice, type HeldSlice } from "./held.ts";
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
 * Returns the sites whose folders were taken away, as to keep their keys off this machine, and for which this run has
 * no news. They are left alone. A run that names no site makes every folder again.
 */
function untouchedAbsentSites(request: FleetRequest, { draft, files }: HeldSlice, layout: Layout): Set<string> {
  if (!draft || !(request.sites ?? request.add ?? request.remove ?? request.renew)) return new Set();
  const before = { ...draft, sites: draft.sites.flatMap(({ block, ...site }) => (block ? { ...site, block } : [])) };
  const untouched = before.sites.filter((was) => {
    const site = files.has(was.name) ? undefined : layout.sites.find(({ name }) => name === was.name);
    return site && isDeepStrictEqual(resourcesOf(before, was), resourcesOf(layout, site));
  });
  return new Set(untouched.map(({ name }) => name));
}

/** Returns the pairs that need new keys, and takes their sites out of `absent`, as those get their files again. */
function pairsToRenew(
  layout: Layout,
  secrets: FleetSecrets,
  asked: readonly SitePair[],
  absent: Set<string>,
): SitePair[] {
  const renewed = new Set(asked);
  for (let count = -1; count !== absent.size;) {
    count = absent.size;
    for (const pair of layout.pairs) {
      if (!renewed.has(pair) && secrets.canKeep(pair, absent)) continue;
      renewed.add(pair);
      absent.delete(pair.server);
      absent.delete(pair.client);
    }
  }
  return [...renewed];
}

/** A site's Secrets come before its gateways, so that a daemon that watches the folder never waits for one. */
function siteWrites(
  layout: Layout,
  { files }: HeldSlice,
  secrets: FleetSecrets,
  absent: ReadonlySet<string>,
): FileWrite[] {
  const { slice, sites } = layout;
  const changed = sites
    .filter(({ name }) => !absent.has(name))
    .flatMap((site) =>
      fileKinds.flatMap((kind): FileWrite | [] => {
        const [file, held] = [siteFile(slice, site.name, kind), files.get(site.name)?.[kind]];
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
  const now = new Date().toISOString();
  const held = readHeldSlice(out, request.slice, request.sites !== undefined, now);
  refuseWrongRun(out, request, force, held);
  const busy = portsOfOtherSlices(out, request.slice, request.settings?.protocol ?? held.draft?.protocol ?? "udp");
  const { layout, renewed } = applyRequest(held.draft, request, now, busy);

  const asked = layout.pairs.filter(({ server, client }) => renewed.has(pairKey(server, client)));
  const secrets = new FleetSecrets(layout, held.files, new Set(asked.filter(({ revokedAt }) => revokedAt === now)));
  const absent = untouchedAbsentSites(request, held, layout);
  const toRenew = pairsToRenew(layout, secrets, asked, absent);
  onKeys(toRenew.length);
  await secrets.renew(toRenew);

  const writes = siteWrites(layout, held, secrets, absent);
  if (!held.written || formatLayout(held.written.draft) !== formatLayout(layout))
    writes.push({ file: layout.slice + layoutSuffix, text: formatLayout(layout, held.written?.text) });
  const isTakenUp = held.draft !== undefined && !held.written;
  return { before: held.draft, layout, isTakenUp, repaired: toRenew.slice(asked.length), writes };
}
