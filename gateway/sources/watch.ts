import { watch, type FSWatcher } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import type { Problem } from "../../native/errors/problem.ts";
import { nextBeatMs } from "../../native/timers/beat.ts";
import { Loop } from "../../native/timers/loop.ts";
import { FileScanner } from "./file-scanner.ts";
import { GracePeriod, graceMs, type ReadingTime } from "./grace.ts";
import type { InputPaths } from "./input-paths.ts";
import type { InputFiles, Inputs } from "./inputs.ts";
import { SnapshotParser } from "./snapshot-parser.ts";
import { UnsettledFiles } from "./unsettled.ts";

/** Changes apply once no file has changed for this long, so files that change together are applied together. */
const settleMs = 100;
/** A file that keeps changing delays the changes for no longer than this. */
const longestSettleMs = 400;
/** Catches what the folders' events miss, such as a change of a link's target. */
const pollMs = 500;
/** The pause between polls is at least this many times as long as a poll, which matters with thousands of files. */
const pollRestFactor = 20;
const eventPauseMs = 10;
const retryMs = 5000;

/** `isFinal` is false while a removal waits for its grace period. The listener is called again when that ends. */
export type InputsListener = (inputs: Inputs, isFinal: boolean) => void;

/**
 * Watches the input files, and calls a listener with the new inputs whenever they change. Call `open`, then `start`.
 */
export class InputWatch {
  private readonly scanner: FileScanner;
  private readonly parser: SnapshotParser;
  private readonly scans = new Loop(() => this.scan());
  private readonly watchers = new Map<string, { identity: string; watcher: FSWatcher }>();
  private readonly unsettled = new UnsettledFiles();
  private listener: InputsListener | undefined;
  private grace: GracePeriod | undefined;
  /** When the files first and last changed, since they were last taken. */
  private changes: { firstMs: number; lastMs: number } | undefined;
  private retryDueMs = Infinity;
  /** A folder has sent an event since the last scan began. */
  private hadEvent = false;
  private timer: NodeJS.Timeout | undefined;

  constructor(
    paths: InputPaths,
    readonly files: InputFiles,
  ) {
    this.scanner = new FileScanner(paths);
    this.parser = new SnapshotParser(paths);
  }

  /**
   * Reads the inputs for the first time. If the files have just changed and lack something, they may be half-written,
   * so this reads them again until they are whole or the grace period ends.
   */
  async open(): Promise<Inputs> {
    const startMs = performance.now();
    for (;;) {
      const readMs = performance.now();
      await this.scanner.scan();
      const changedMs = readMs - Math.max(0, Date.now() - this.scanner.newestChangeMs);
      const inputs = await this.take({ readMs, changedMs });
      const isMissing = !inputs.complete && inputs.problems.some(({ code }) => code === "file-unreadable");
      const mayReturn = isMissing ? readMs < changedMs + graceMs : !this.isFinal;
      if (!mayReturn || readMs >= startMs + graceMs) return inputs;
      await sleep(settleMs);
    }
  }

  start(listener: InputsListener): void {
    this.listener = listener;
    this.parser.enableWorkerThread();
    this.scans.request();
  }

  /** Does not wait for a running scan, as that may be stuck on the disk. */
  stop(): void {
    this.listener = undefined;
    void this.scans.stop();
    this.parser.stop();
    clearTimeout(this.timer);
    this.watchFolders(new Map());
  }

  /** Problems with the way that the files are written. Problems with their content are in the inputs. */
  get problems(): Problem[] {
    return this.unsettled.problems;
  }

  private get isFinal(): boolean {
    return (this.grace?.dueMs ?? Infinity) === Infinity;
  }

  private get dueMs(): number {
    const { changes } = this;
    const settledMs = changes ? Math.min(changes.lastMs + settleMs, changes.firstMs + longestSettleMs) : Infinity;
    return Math.min(settledMs, this.grace?.dueMs ?? Infinity, this.retryDueMs);
  }

  private async scan(): Promise<void> {
    const readMs = performance.now();
    const { hadEvent } = this;
    this.hadEvent = false;
    if (await this.scanner.scan()) this.changes = { firstMs: this.changes?.firstMs ?? readMs, lastMs: readMs };
    this.unsettled.note(this.scanner.changedFiles, readMs);
    const scanMs = performance.now() - readMs;
    const isDue = readMs >= this.dueMs;
    if (isDue) {
      const inputs = await this.take({ readMs, changedMs: readMs });
      this.listener?.(inputs, this.isFinal);
      // The scan may have held back a newer text until this one was taken.
      this.scans.request();
    }
    if (!this.listener) return;
    this.watchFolders(this.scanner.folders);
    clearTimeout(this.timer);
    const nextPollMs = Math.max(nextBeatMs(readMs, pollMs), readMs + (pollRestFactor + 1) * scanMs);
    const waitMs = Math.min(this.dueMs, nextPollMs) - performance.now();
    this.timer = setTimeout(() => this.scans.request(), Math.max(1, Math.ceil(waitMs)));
    if (hadEvent || isDue) await sleep(eventPauseMs);
  }

  private async take(time: ReadingTime): Promise<Inputs> {
    this.changes = undefined;
    const grace = new GracePeriod(time, this.grace);
    this.grace = grace;
    const parsed = await this.parser.parse(this.scanner.take(), this.files.lastGoodTexts, grace);
    this.retryDueMs = this.parser.hasFailed ? performance.now() + retryMs : Infinity;
    return this.files.take(parsed, grace);
  }

  private watchFolders(folders: ReadonlyMap<string, string>): void {
    for (const [folder, { identity, watcher }] of this.watchers) {
      if (folders.get(folder) === identity) continue;
      watcher.close();
      this.watchers.delete(folder);
    }
    const request = (): void => {
      this.hadEvent = true;
      this.scans.request();
    };
    for (const [folder, identity] of folders) {
      if (this.watchers.has(folder)) continue;
      try {
        this.watchers.set(folder, { identity, watcher: watch(folder, request).on("error", request) });
      } catch {
        // The poll sees its changes too.
      }
    }
  }
}
