// Changes the files of a slice under `--out` all together, or not at all.
//
// New files are first written beside their places, under hidden names. Writing the journal then commits the run, and
// the files are renamed. A run that is interrupted before the journal has changed nothing, and the next one finishes
// any other. The journal stays until the user has been told which files to copy.
import { createHash, randomBytes } from "node:crypto";
import { once } from "node:events";
import { existsSync, mkdirSync, realpathSync, renameSync, rmdirSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { basename, dirname, join, resolve } from "node:path";
import * as z from "zod";
import { Failure, reasonOf } from "../../native/errors/failure.ts";
import { isSiteName } from "./layout-rules.ts";
import { fileKinds, layoutSuffix, listFolder, readText, siteFile } from "./site-files.ts";

const journalSchema = z.object({
  id: z.string().regex(/^[\da-f]{8}$/),
  request: z.string(),
  changes: z.array(z.object({ file: z.string(), action: z.enum(["created", "changed", "deleted"]) })),
});

type Journal = z.infer<typeof journalSchema>;
/** `file` is relative to `--out`. */
export type FileChange = Journal["changes"][number];

export interface FileWrite {
  file: string;
  /** Undefined deletes the file. */
  text?: string;
  isSecret?: boolean;
}

function writing(path: string, write: () => void): void {
  try {
    write();
  } catch (error) {
    throw new Failure(
      `Cannot write ${path}: ${reasonOf(error)}. Give --out a writable folder with room, and run the same command again.`,
    );
  }
}

function stagedName(path: string, id: string): string {
  return join(dirname(path), `.${basename(path)}.${id}.new`);
}

function removeIfEmpty(folder: string): void {
  try {
    rmdirSync(folder);
  } catch {
    // It has another slice's files, or the user's own.
  }
}

/** The same for each spelling of a path, whether it exists yet or not. */
function canonical(path: string): string {
  return existsSync(path) ? realpathSync(path) : join(canonical(dirname(resolve(path))), basename(resolve(path)));
}

/** Keeps other runs on this machine off the slice until this process ends. An abstract socket is never stale. */
async function lock(out: string, slice: string): Promise<void> {
  const name = createHash("sha256")
    .update(join(canonical(out), slice))
    .digest("hex");
  const server = createServer((visitor) => visitor.destroy()).listen(`\0slicegate-pair-${name}`.padEnd(108, "."));
  try {
    await once(server.unref(), "listening");
  } catch (error) {
    // Where no socket may be made, one run at a time is left to the user.
    if ((error as NodeJS.ErrnoException).code === "EADDRINUSE")
      throw new Failure(`Another pair is at work on the slice ${slice} in ${out}. Wait for it, then run this again.`);
  }
}

export class Transaction {
  /** The last committed run that has not been reported. */
  private journal: Journal | undefined;
  private readonly journalFile: string;

  private constructor(
    private readonly out: string,
    private readonly slice: string,
  ) {
    this.journalFile = join(out, `.${slice}.journal`);
  }

  /** Locks the slice, finishes an interrupted run that was committed, and removes what any other has left. */
  static async open(out: string, slice: string): Promise<Transaction> {
    await lock(out, slice);
    const transaction = new Transaction(out, slice);
    transaction.journal = transaction.readJournal();
    transaction.apply();
    transaction.removeStaged();
    return transaction;
  }

  /** The request of the run that the journal is from. */
  get request(): string | undefined {
    return this.journal?.request;
  }

  /** What has changed and not been reported, by this run or by an interrupted one. */
  get changes(): FileChange[] {
    return this.journal?.changes ?? [];
  }

  /** Makes the changes, in their order. `request` lets a later run see that it is a repeat of this one. */
  commit(writes: readonly FileWrite[], request: string): void {
    if (writes.length === 0) return;
    const id = randomBytes(4).toString("hex");
    const stage = (path: string, text: string, mode: number): void =>
      writing(path, () => {
        mkdirSync(dirname(path), { recursive: true });
        writeFileSync(stagedName(path, id), text, { mode, flag: "wx", flush: true });
      });
    const changes = writes.map(({ file, text }): FileChange => {
      if (text === undefined) return { file, action: "deleted" };
      return { file, action: existsSync(join(this.out, file)) ? "changed" : "created" };
    });
    const earlier = this.changes.filter(({ file }) => changes.every((change) => change.file !== file));
    const journal = { id, request, changes: [...earlier, ...changes] };
    try {
      for (const { file, text, isSecret } of writes)
        if (text !== undefined) stage(join(this.out, file), text, isSecret ? 0o600 : 0o644);
      stage(this.journalFile, JSON.stringify(journal), 0o644);
      writing(this.journalFile, () => renameSync(stagedName(this.journalFile, id), this.journalFile));
    } catch (error) {
      this.removeStaged();
      throw error;
    }
    this.journal = journal;
    this.apply();
  }

  /** Call it once `changes` have been shown. */
  close(): void {
    if (this.journal) writing(this.journalFile, () => rmSync(this.journalFile));
  }

  private isOwnFile(file: string): boolean {
    const site = dirname(file);
    const isSites = isSiteName(site) && fileKinds.some((kind) => file === siteFile(this.slice, site, kind));
    return isSites || file === this.slice + layoutSuffix;
  }

  private readJournal(): Journal | undefined {
    const text = readText(this.journalFile);
    if (text === undefined) return undefined;
    try {
      const journal = journalSchema.parse(JSON.parse(text));
      if (journal.changes.every(({ file }) => this.isOwnFile(file))) return journal;
    } catch {
      // It is refused below.
    }
    throw new Failure(`${this.journalFile} is damaged. Delete it, run this again, and give every site its folder.`);
  }

  /** It can be repeated. A rename is one step, so a daemon that watches the folder never sees half a file. */
  private apply(): void {
    for (const { file, action } of this.changes) {
      const path = join(this.out, file);
      const staged = stagedName(path, this.journal?.id ?? "");
      if (action !== "deleted" && existsSync(staged)) writing(path, () => renameSync(staged, path));
      if (action !== "deleted") continue;
      writing(path, () => rmSync(path, { force: true }));
      removeIfEmpty(dirname(path));
    }
  }

  /** Those files may hold private keys. */
  private removeStaged(): void {
    for (const folder of [".", ...listFolder(this.out).filter(isSiteName)]) {
      const staged = listFolder(join(this.out, folder)).filter((name) => {
        const target = /^\.(.+)\.[\da-f]{8}\.new$/.exec(name)?.[1];
        return target !== undefined && (this.isOwnFile(join(folder, target)) || target === basename(this.journalFile));
      });
      for (const path of staged.map((name) => join(this.out, folder, name))) writing(path, () => rmSync(path));
      if (staged.length > 0 && folder !== ".") removeIfEmpty(join(this.out, folder));
    }
  }
}
