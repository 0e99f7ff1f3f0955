// Reads what `--out` holds of a slice before a run.
import { join } from "node:path";
import { distinct } from "../../native/collections/diff.ts";
import { Failure } from "../../native/errors/failure.ts";
import { readTextFile } from "../sources/text-file.ts";
import { differenceOf } from "./difference.ts";
import { evidenceOf, reconcile } from "./evidence.ts";
import { parseLayout } from "./layout-file.ts";
import { portsOf, type Draft, type Layout, type SitePair } from "./layout.ts";
import type { BusyPorts } from "./ports.ts";
import type { FleetRequest } from "./request.ts";
import { resourcesOf } from "./resources.ts";
import { layoutSuffix, listFolder, readSiteFiles, siteFile, type HeldFiles } from "./site-files.ts";
import { takeUp } from "./take-up.ts";

export interface HeldSlice {
  files: HeldFiles;
  /** From the layout's file or, without one, from the sites' files. Undefined if neither tells. */
  draft?: Draft;
  /** The layout's file as it is, if there is one. */
  written?: { text: string; draft: Draft };
  /** The revocation mark for the pairs that get a new one in this run. */
  mark: string;
}

export function layoutFileOf(out: string, slice: string): string {
  return join(out, slice + layoutSuffix);
}

/** Reads and checks the slice's layout file. Returns undefined if there is none. */
export function readLayout(
  out: string,
  slice: string,
): (ReturnType<typeof parseLayout> & { text: string }) | undefined {
  const file = layoutFileOf(out, slice);
  if (!listFolder(out).includes(slice + layoutSuffix)) return undefined;
  const { value: text, problems } = readTextFile(file);
  if (text === undefined) throw new Failure(problems.map(({ message }) => message).join("\n"));
  return { text, ...parseLayout(text, file, slice) };
}

/** From now on the resource files follow the layout, so an edit that it cannot hold would be lost without a word. */
function refuseEdits(out: string, layout: Layout, files: HeldFiles): void {
  for (const site of layout.sites) {
    const file = join(out, siteFile(layout.slice, site.name, "resources"));
    const held = files.get(site.name)?.resources;
    const difference = held && differenceOf(file, held, resourcesOf(layout, site));
    if (difference)
      throw new Failure(
        `${difference}, and the layout cannot keep that. Undo the edit, or move ${file} away to have it written again.`,
      );
  }
}

/** Returns the present time, or a later one if a mark of the layout is not before it, as after a wrong clock. */
function nextMark(draft: Draft | undefined): string {
  const timesMs = draft?.pairs.map(({ revokedAt = "" }) => Date.parse(revokedAt) || 0) ?? [];
  return new Date(timesMs.reduce((latest, timeMs) => Math.max(latest, timeMs + 1), Date.now())).toISOString();
}

/** Leaves out the folders that neither the layout, the request nor a site's resources name. Their files are the user's. */
function filesOfSites(files: HeldFiles, { slice, sites = [], add = [] }: FleetRequest, draft?: Draft): HeldFiles {
  const named = [sites, add, draft?.sites ?? [], evidenceOf(slice, files).sites].flat();
  const names = new Set(named.map(({ name }) => name));
  return new Map([...files].filter(([name]) => names.has(name)));
}

/** With `--site`, edits of the sites' files may be lost when a folder without a layout is taken up. */
export function readHeldSlice(out: string, request: FleetRequest): HeldSlice {
  const { slice } = request;
  const written = readLayout(out, slice);
  const files = filesOfSites(readSiteFiles(out, slice), request, written?.draft);
  if (written) {
    const mark = nextMark(written.draft);
    return { files, written, mark, draft: reconcile(written.draft, written.origin, files, mark) };
  }
  const draft = takeUp(slice, files);
  if (draft && !request.sites) refuseEdits(out, draft, files);
  return { files, draft, mark: nextMark(draft) };
}

/** Returns the pairs of another slice that use the protocol, by its layout or else by its sites' files. */
function pairsOf(out: string, slice: string, protocol: Layout["protocol"]): SitePair[] {
  try {
    const draft = readLayout(out, slice)?.draft;
    if (draft) return draft.protocol === protocol ? draft.pairs : [];
    return evidenceOf(slice, readSiteFiles(out, slice)).pairs.flatMap((end) =>
      end.protocol === protocol ? end.pair : [],
    );
  } catch (error) {
    // That slice's own run says what is wrong, and it must not hold up a revocation in this one.
    if (error instanceof Failure) return [];
    throw error;
  }
}

/** Returns the ports that the sites listen on for the other slices in `out`. */
export function portsOfOtherSlices(
  out: string,
  slice: string,
  protocol: Layout["protocol"],
  sites: readonly string[],
): BusyPorts {
  const names = [out, ...sites.map((site) => join(out, site))].flatMap(listFolder);
  const others = distinct(names.flatMap((name) => /^(.+?)(?:\.layout|(?:\.secrets)?\.yaml)$/.exec(name)?.[1] ?? []));
  const busy = new Map<string, number[]>();
  for (const pair of others.flatMap((other) => (other === slice ? [] : pairsOf(out, other, protocol))))
    busy.set(pair.server, [...(busy.get(pair.server) ?? []), ...portsOf(pair)]);
  return busy;
}
