import { watch, type FSWatcher } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import type { Problem } from "../../native/errors/problem.ts";
import { Loop } from "../../native/timers/loop.ts";
import { FileScan } from "./file-scan.ts";
import { Grace, graceMs, type ReadingTime } from "./grace.ts";
import type { InputPaths } from "./input-paths.ts";
import type { InputFiles, Inputs } from "./inputs.ts";
import { SnapshotParser } from "./snapshot-parser.ts";
import { UnsettledFiles } from "./unsettled.ts";

/** Files that change together are taken together, once they have been at rest for this long. */
const settleMs = 100;
/** A file that never comes to rest holds back the changes for no longer than this. */
const longestSettleMs = 400;
/** Catches what the folders' events miss, such as a change of a link's target. */
const pollMs = 500;
/** With thousands of files, polls rest for this many times as long as they work. */
const pollRestFactor = 20;
const eventPauseMs = 10;
const retryMs = 5000;

/** `isFinal` is false while a removal waits for its grace. The inputs come again when that has ended. */
export type InputsListener = (inputs: Inputs, isFinal: boolean) => void;

/** Gives the inputs anew whenever their files have changed. */
export class InputWatch {
  private readonly scan: FileScan;
  private readonly parser: SnapshotParser;
  private readonly looks = new Loop(() => this.look());
  private readonly watchers = new Map<string, { identity: string; watcher: FSWatcher }>();
  private readonly unsettled = new UnsettledFiles();
  private listener: InputsListener | undefined;
  private grace: Grace | undefined;
  /** When the files changed, since they were last taken. */
  private changes: { firstMs: number; lastMs: number } | undefined;
  private retryDueMs = Infinity;
  private timer: NodeJS.Timeout | undefined;

  constructor(
    paths: InputPaths,
    readonly files: InputFiles,
  ) {
    this.scan = new FileScan(paths);
    this.parser = new SnapshotParser(paths);
  }

  /**
   * The first reading. If the files were changed a moment ago and lack something, they may be in the middle of being
   * written, and this waits for the rest of the grace at most.
   */
  async open(): Promise<Inputs> {
    const startMs = performance.now();
    for (;;) {
      const readMs = performance.now();
      await this.scan.look();
      const changedMs = readMs - Math.max(0, Date.now() - this.scan.newestChangeMs);
      const inputs = await this.take({ readMs, changedMs });
      const isMissing = !inputs.complete && inputs.problems.some(({ code }) => code === "file-unreadable");
      const mayReturn = isMissing ? readMs < changedMs + graceMs : !this.isFinal;
      if (!mayReturn || readMs >= startMs + graceMs) return inputs;
      await sleep(settleMs);
    }
  }

  start(listener: InputsListener): void {
    this.listener = listener;
    this.parser.leaveMainThread();
    this.looks.request();
  }

  /** Waits for no look, as that may be waiting for the disk. */
  stop(): void {
    this.listener = undefined;
    void this.looks.stop();
    this.parser.stop();
    clearTimeout(this.timer);
    this.watchFolders(new Map());
  }

  /** About how the files are written. What is wrong in them comes with the inputs. */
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

  private async look(): Promise<void> {
    const readMs = performance.now();
    if (await this.scan.look()) this.changes = { firstMs: this.changes?.firstMs ?? readMs, lastMs: readMs };
    this.unsettled.note(this.scan.changedFiles, readMs);
    const lookMs = performance.now() - readMs;
    if (readMs >= this.dueMs) {
      const inputs = await this.take({ readMs, changedMs: readMs });
      this.listener?.(inputs, this.isFinal);
      // The scan may have left a newer text unread until this one was taken.
      this.looks.request();
    }
    if (!this.listener) return;
    this.watchFolders(this.scan.folders);
    clearTimeout(this.timer);
    const waitMs = Math.min(this.dueMs - performance.now(), Math.max(pollMs, pollRestFactor * lookMs));
    this.timer = setTimeout(() => this.looks.request(), Math.max(1, Math.ceil(waitMs)));
    await sleep(eventPauseMs);
  }

  private async take(time: ReadingTime): Promise<Inputs> {
    this.changes = undefined;
    const grace = (this.grace = new Grace(time, this.grace));
    const parsed = await this.parser.parse(this.scan.take(), this.files.lastGoodTexts, grace);
    this.retryDueMs = this.parser.hasFailed ? performance.now() + retryMs : Infinity;
    return this.files.take(parsed, grace);
  }

  private watchFolders(folders: ReadonlyMap<string, string>): void {
    for (const [folder, { identity, watcher }] of this.watchers) {
      if (folders.get(folder) === identity) continue;
      watcher.close();
      this.watchers.delete(folder);
    }
    const request = (): void => this.looks.request();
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
