// Reads what `--out` holds of a slice before a run.
import { join } from "node:path";
import { Failure } from "../../native/errors/failure.ts";
import { readTextFile } from "../sources/text-file.ts";
import { differenceOf } from "./difference.ts";
import { reconcile } from "./evidence.ts";
import { parseLayout } from "./layout-file.ts";
import { portsOf, type Draft, type Layout } from "./layout.ts";
import type { BusyPorts } from "./ports.ts";
import { resourcesOf } from "./resources.ts";
import { layoutSuffix, listFolder, readSiteFiles, siteFile, type HeldFiles } from "./site-files.ts";
import { takeUp } from "./take-up.ts";

export interface HeldSlice {
  files: HeldFiles;
  /** From the layout's file or, without one, from the sites' files. Undefined if neither tells. */
  draft?: Draft;
  /** The layout's file as it is, if there is one. */
  written?: { text: string; draft: Draft };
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

/** `overwrites` allows edits of the sites' files to be lost when a folder without a layout is taken up. */
export function readHeldSlice(out: string, slice: string, overwrites: boolean, now: string): HeldSlice {
  const written = readLayout(out, slice);
  const files = readSiteFiles(out, slice);
  if (written) return { files, written, draft: reconcile(written.draft, written.origin, files, now) };
  const draft = takeUp(slice, files);
  if (draft && !overwrites) refuseEdits(out, draft, files);
  return { files, draft };
}

/** The ports that each site listens on for the other slices in `out`. A layout that cannot be read is skipped. */
export function portsOfOtherSlices(out: string, slice: string, protocol: Layout["protocol"]): BusyPorts {
  const busy = new Map<string, number[]>();
  const names = listFolder(out).filter((name) => name.endsWith(layoutSuffix) && name !== slice + layoutSuffix);
  for (const name of names) {
    try {
      const other = readLayout(out, name.slice(0, -layoutSuffix.length))?.draft;
      for (const pair of other?.protocol === protocol ? other.pairs : [])
        busy.set(pair.server, [...(busy.get(pair.server) ?? []), ...portsOf(pair)]);
    } catch (error) {
      // That slice's own run says what is wrong, and it must not hold up a revocation in this one.
      if (!(error instanceof Failure)) throw error;
    }
  }
  return busy;
}
