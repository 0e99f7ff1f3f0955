import type { Stats } from "node:fs";
import { stat } from "node:fs/promises";
import { dirname } from "node:path";
import { isDeepStrictEqual } from "node:util";
import type { Outcome } from "../../native/errors/problem.ts";
import { findResourceFiles, singleFilesOf, unreadableFolder, type InputPaths } from "./input-paths.ts";
import { loadTextFile, unreadableFile, type FileText } from "./text-file.ts";

const filesAtOnce = 8;

interface ScannedFile {
  text: FileText;
  /** Changes whenever the file does. */
  stamp?: string;
  /**
   * Whether the file has been read twice with this stamp. One read is not enough, because a second write in the same
   * tick of the kernel's clock leaves the stamp unchanged.
   */
  isConfirmed: boolean;
}

/** The input files' texts at one time. A file that has not changed gives the same object. */
export interface Snapshot {
  texts: ReadonlyMap<string, FileText>;
  /** The files in `--resources`. */
  listing: Outcome<string[]>;
}

/** Keeps the input files' texts up to date. It reads only files that have changed, and never blocks on the disk. */
export class FileScanner {
  /** The folders to watch for changes. Each has an identity, which changes if the folder is deleted and made again. */
  folders = new Map<string, string>();
  /** When a file or folder was last changed, by the wall clock. */
  newestChangeMs = 0;
  /** The files whose text changed in the last `scan`. */
  changedFiles: string[] = [];
  private files = new Map<string, ScannedFile>();
  private listing: Snapshot["listing"] = { problems: [] };
  private taken: Snapshot["texts"] = new Map();

  constructor(private readonly paths: InputPaths) {}

  /** Reads the files that have changed. Returns whether any text, or the list of files, differs from the last scan. */
  async scan(): Promise<boolean> {
    const singles = singleFilesOf(this.paths).map(({ file }) => file);
    // The kubelet swaps a link beside the file, so it is the folder that must be watched.
    const folders = new Set(singles.map((file) => dirname(file)));
    const listing = await this.list(folders);
    await this.identify(folders);

    const names = [...singles, ...(listing.value ?? [])];
    const files = new Map<string, ScannedFile>();
    for (let start = 0; start < names.length; start += filesAtOnce) {
      const batch = names.slice(start, start + filesAtOnce);
      for (const seen of await Promise.all(batch.map((file) => this.scanFile(file)))) files.set(seen.text.file, seen);
    }
    this.changedFiles = names.filter((file) => files.get(file)?.text !== this.files.get(file)?.text);
    const hasChanged = this.changedFiles.length > 0 || !isDeepStrictEqual(listing, this.listing);
    this.files = files;
    this.listing = listing;
    return hasChanged;
  }

  /** Returns the current texts, and records that they have been taken. */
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
      // Watch the parent, to see the folder come back.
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

  private async scanFile(file: string): Promise<ScannedFile> {
    const previous = this.files.get(file);
    const seen = await this.read(file, previous);
    if (!previous || seen === previous) return seen;
    if (isDeepStrictEqual(seen.text, previous.text)) return { ...seen, text: previous.text };
    // A loop of `render > file` leaves the file whole only for moments. If the new text is only the start of one that
    // has not been taken yet, keep the longer one until it has.
    const isUntaken = previous.text !== this.taken.get(file);
    if (isUntaken && previous.text.value?.startsWith(seen.text.value ?? "")) return { ...previous, isConfirmed: false };
    return seen;
  }

  private async read(file: string, previous: ScannedFile | undefined): Promise<ScannedFile> {
    try {
      const stats = await this.statOf(file);
      const stamp = `${stats.ino} ${stats.size} ${stats.ctimeMs}`;
      if (previous?.isConfirmed && stamp === previous.stamp) return previous;
      const text = await loadTextFile(file, stats);
      // Read it again next time: a failure such as a lack of descriptors can end without the file changing.
      const hasFailed = text.problems.some(({ code }) => code === "file-unreadable");
      return { text, stamp, isConfirmed: stamp === previous?.stamp && !hasFailed };
    } catch (error) {
      return { text: unreadableFile(file, error), isConfirmed: false };
    }
  }
}
