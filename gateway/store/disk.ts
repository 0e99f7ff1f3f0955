// Disk I/O for the state directory. The disk may be slow or hang, so none of it blocks the main thread.
import { chmod, mkdir, readdir, rename, rm, stat, writeFile } from "node:fs/promises";
import { dirname } from "node:path";
import { performance } from "node:perf_hooks";
import { reasonOf } from "../../native/errors/failure.ts";
import { Semaphore } from "../../native/timers/semaphore.ts";

/** `stateSaved` waits for disk work no longer than this. Work that the disk holds up for longer is a problem. */
export const diskTimeoutMs = 2000;

/**
 * Node has four threads for files and DNS. Using only two leaves some for the inputs and the log if this disk hangs.
 */
const diskSlots = new Semaphore(2);
const pendingWrites = new Map<Promise<void>, DiskWork>();

/** Runs and times the disk jobs of one file. The caller must run only one at a time. */
export class DiskWork {
  private startMs = Infinity;
  private startIdleMs = Infinity;

  get isOverdue(): boolean {
    return performance.now() - this.startMs >= diskTimeoutMs;
  }

  /**
   * The disk is what holds the job up. Each step of a job also waits for a turn of the main thread, so the time in which
   * that was busy does not count.
   */
  get isHeldByDisk(): boolean {
    return performance.nodeTiming.idleTime - this.startIdleMs >= diskTimeoutMs;
  }

  async run(job: () => Promise<void>): Promise<void> {
    this.startMs = performance.now();
    this.startIdleMs = performance.nodeTiming.idleTime;
    await diskSlots.take(job);
    this.startMs = Infinity;
    this.startIdleMs = Infinity;
  }

  /** Makes `stateSaved` wait for this write. */
  expect(write: Promise<void>): void {
    pendingWrites.set(write, this);
    void write.then(() => pendingWrites.delete(write));
  }
}

/** Resolves once all that was saved before this call is on the disk, has failed, or is overdue. */
export async function stateSaved(): Promise<void> {
  const writes = [...pendingWrites].flatMap(([write, work]) => (work.isOverdue ? [] : [write]));
  if (writes.length === 0) return;
  let timer: NodeJS.Timeout | undefined;
  const timeout = new Promise((resolve) => {
    timer = setTimeout(resolve, diskTimeoutMs + 10);
  });
  await Promise.race([Promise.all(writes), timeout]);
  clearTimeout(timer);
}

/** Returns a string that changes whenever the file does: its inode, size and ctime, or the error from `stat`. */
export async function stampOf(path: string): Promise<string> {
  try {
    const { ino, size, ctimeMs } = await stat(path);
    return [ino, size, ctimeMs].join();
  } catch (error) {
    return reasonOf(error);
  }
}

/**
 * Creates the folder, or sets its mode to 0700, since a mounted volume comes with its own mode. A folder that is shared
 * with others keeps its mode; our files are 0600 anyway.
 */
async function makePrivate(folder: string): Promise<void> {
  await mkdir(folder, { recursive: true, mode: 0o700 });
  const isSticky = ((await stat(folder)).mode & 0o1000) !== 0;
  const isOursAlone = (await readdir(folder)).every((name) =>
    /^((sources|site|host|health|keys|ha|names|usage|drains|leases|imports|exports)\.json(\.new)?|history\.journal(\.new)?|control\.sock|lost\+found)$/.test(
      name,
    ),
  );
  if (isOursAlone && !isSticky) await chmod(folder, 0o700);
}

/** Replaces a file atomically, so a crash or a full disk leaves the old one whole. Throws if it cannot. */
export async function replaceFile(path: string, text: string | Iterable<string>): Promise<void> {
  const temporary = `${path}.new`;
  try {
    await makePrivate(dirname(path));
    await writeFile(temporary, text, { mode: 0o600, flush: true });
    await rename(temporary, path);
  } catch (error) {
    // A half-written file would take up space that a smaller file could use.
    await rm(temporary, { force: true }).catch(() => undefined);
    throw error;
  }
}
