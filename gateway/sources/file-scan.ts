import type { Stats } from "node:fs";
import { stat } from "node:fs/promises";
import { dirname } from "node:path";
import { isDeepStrictEqual } from "node:util";
import type { Outcome } from "../../native/errors/problem.ts";
import { findResourceFiles, singleFilesOf, unreadableFolder, type InputPaths } from "./input-paths.ts";
import { loadTextFile, unreadableFile, type FileText } from "./text-file.ts";

const filesAtOnce = 8;

interface SeenFile {
  text: FileText;
  /** Changes whenever the file does. */
  stamp?: string;
  /** A write in the same tick of the kernel's clock leaves the stamp as it was, so each stamp is read twice. */
  isConfirmed: boolean;
}

/** The input files' texts at one time. A file that has not changed gives the same object. */
export interface Snapshot {
  texts: ReadonlyMap<string, FileText>;
  /** The files in `--resources`. */
  listing: Outcome<string[]>;
}

/** Follows the input files' texts. It reads only files that have changed, and the thread never waits for the disk. */
export class FileScan {
  /** Each folder whose events can tell of a change, and what tells it from a later folder of the same name. */
  folders = new Map<string, string>();
  /** When a file or folder was last changed, by the wall clock. */
  newestChangeMs = 0;
  /** The files whose text the last look found changed. */
  changedFiles: string[] = [];
  private files = new Map<string, SeenFile>();
  private listing: Snapshot["listing"] = { problems: [] };
  private taken: Snapshot["texts"] = new Map();

  constructor(private readonly paths: InputPaths) {}

  /** Returns whether any text, or the list of files, differs from the last look. */
  async look(): Promise<boolean> {
    const singles = singleFilesOf(this.paths).map(({ file }) => file);
    // The kubelet swaps a link beside the file, so it is the folder that must be watched.
    const folders = new Set(singles.map((file) => dirname(file)));
    const listing = await this.list(folders);
    await this.identify(folders);

    const names = [...singles, ...(listing.value ?? [])];
    const files = new Map<string, SeenFile>();
    for (let start = 0; start < names.length; start += filesAtOnce) {
      const batch = names.slice(start, start + filesAtOnce);
      for (const seen of await Promise.all(batch.map((file) => this.see(file)))) files.set(seen.text.file, seen);
    }
    this.changedFiles = names.filter((file) => files.get(file)?.text !== this.files.get(file)?.text);
    const hasChanged = this.changedFiles.length > 0 || !isDeepStrictEqual(listing, this.listing);
    this.files = files;
    this.listing = listing;
    return hasChanged;
  }

  take(): Snapshot {
    this.taken = new Map([...this.files].map(([file, { text }]) => [file, text]));
    return { texts: this.taken, listing: this.listing };
  }

  private async list(folders: Set<string>): Promise<Snapshot["listing"]> {
    const { resources } = this.paths;
    if (resources === undefined) return { value: [], problems: [] };
    try {
      return { value: await findResourceFiles(resources, folders), problems: [] };
    } catch (error) {
      // Its parent tells when it is back.
      folders.add(dirname(resources));
      return unreadableFolder(resources, error);
    }
  }

  private async identify(folders: ReadonlySet<string>): Promise<void> {
    this.folders = new Map();
    for (const folder of folders) {
      const stats = await this.statOf(folder).catch(() => undefined);
      if (stats) this.folders.set(folder, `${stats.ino} ${stats.birthtimeMs}`);
    }
  }

  private async statOf(path: string): Promise<Stats> {
    const stats = await stat(path);
    this.newestChangeMs = Math.max(this.newestChangeMs, stats.ctimeMs);
    return stats;
  }

  private async see(file: string): Promise<SeenFile> {
    const former = this.files.get(file);
    const seen = await this.read(file, former);
    if (!former || seen === former) return seen;
    if (isDeepStrictEqual(seen.text, former.text)) return { ...seen, text: former.text };
    // Under `render > file` in a loop, the file is whole only for moments. A text that was caught then gets its turn.
    const isUntaken = former.text !== this.taken.get(file);
    if (isUntaken && former.text.value?.startsWith(seen.text.value ?? "")) return { ...former, isConfirmed: false };
    return seen;
  }

  private async read(file: string, former: SeenFile | undefined): Promise<SeenFile> {
    try {
      const stats = await this.statOf(file);
      const stamp = `${stats.ino} ${stats.size} ${stats.ctimeMs}`;
      if (former?.isConfirmed && stamp === former.stamp) return former;
      const text = await loadTextFile(file, stats);
      // A failure such as a lack of descriptors can end while the file stays as it is.
      const hasFailed = text.problems.some(({ code }) => code === "file-unreadable");
      return { text, stamp, isConfirmed: stamp === former?.stamp && !hasFailed };
    } catch (error) {
      return { text: unreadableFile(file, error), isConfirmed: false };
    }
  }
}
