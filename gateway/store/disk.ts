// The state directory's dealings with the disk, which may be slow or hang. The main thread waits for none of them.
import { chmod, mkdir, readdir, rename, rm, stat, writeFile } from "node:fs/promises";
import { dirname } from "node:path";
import { reasonOf } from "../../native/errors/failure.ts";
import { Semaphore } from "../../native/timers/semaphore.ts";

/** A disk that takes longer is a problem, and nothing waits for it any more. */
export const patienceMs = 2000;

/** Node has four threads for files and DNS. A disk that hangs must leave some for the inputs and the log. */
const turns = new Semaphore(2);
const unfinished = new Map<Promise<void>, DiskWork>();

/** One file's work on the disk, a job at a time. */
export class DiskWork {
  private startMs = Infinity;

  get isOverdue(): boolean {
    return performance.now() - this.startMs >= patienceMs;
  }

  async run(job: () => Promise<void>): Promise<void> {
    this.startMs = performance.now();
    await turns.take(job);
    this.startMs = Infinity;
  }

  /** Has `stateSaved` wait for this write. */
  expect(write: Promise<void>): void {
    unfinished.set(write, this);
    void write.then(() => unfinished.delete(write));
  }
}

/** Resolves once all that was saved before this call is on the disk, has failed, or is overdue. */
export async function stateSaved(): Promise<void> {
  const writes = [...unfinished].flatMap(([write, work]) => (work.isOverdue ? [] : [write]));
  if (writes.length === 0) return;
  let timer: NodeJS.Timeout | undefined;
  await Promise.race([Promise.all(writes), new Promise((resolve) => (timer = setTimeout(resolve, patienceMs + 10)))]);
  clearTimeout(timer);
}

/** Changes whenever the file does. */
export async function stampOf(path: string): Promise<string> {
  try {
    const { ino, size, ctimeMs } = await stat(path);
    return [ino, size, ctimeMs].join();
  } catch (error) {
    return reasonOf(error);
  }
}

/** A mounted volume comes with a mode of its own. A folder that others use keeps its mode; our files are 0600 anyway. */
async function makePrivate(folder: string): Promise<void> {
  await mkdir(folder, { recursive: true, mode: 0o700 });
  const isSticky = ((await stat(folder)).mode & 0o1000) !== 0;
  const isOursAlone = (await readdir(folder)).every((name) =>
    /^((sources|site|host|health|keys|names)\.json(\.new)?|lost\+found)$/.test(name),
  );
  if (isOursAlone && !isSticky) await chmod(folder, 0o700);
}

/** Swaps whole files, so a crash or a full disk leaves the good one. */
export async function replaceFile(path: string, text: string): Promise<void> {
  const draft = `${path}.new`;
  try {
    await makePrivate(dirname(path));
    await writeFile(draft, text, { mode: 0o600, flush: true });
    await rename(draft, path);
  } catch (error) {
    // Half a draft would take the room that a smaller file could use.
    await rm(draft, { force: true }).catch(() => undefined);
    throw error;
  }
}
