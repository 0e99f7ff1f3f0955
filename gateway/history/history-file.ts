import { join } from "node:path";
import { reasonOf } from "../../native/errors/failure.ts";
import { problem, type Problem } from "../../native/errors/problem.ts";
import { isDescriptorShortage } from "../../native/process/descriptors.ts";
import { Loop } from "../../native/timers/loop.ts";
import { DiskWork } from "../store/disk.ts";
import { Journal } from "../store/journal.ts";
import { minuteMs, type KeptEvent } from "./model.ts";
import type { Recorder } from "./recorder.ts";
import { bytesPerColumn, columnsRecord, minuteRecords, shiftEntry, shiftEvent, shiftRun } from "./records.ts";
import { StoredHistory } from "./restore.ts";
import { keptMinutes } from "./series.ts";

export const historyFileName = "history.journal";

/** The pause between writes is half the time since the start, within these bounds, so a short run leaves a trace too. */
const pauseMs = { least: 15_000, most: 3 * minuteMs } as const;
/** An outage's start or end is written at once, for as long as this allowance of extra writes lasts. */
const extraWrites = { most: 20, earnedEachMs: 10 * minuteMs } as const;
const retryMs = 10_000;
const hungMs = 10_000;
const damageShownMs = minuteMs;
/** Of a flood of events, one write takes only the last. */
const eventsPerWrite = 20;
/** Roughly what records take, to tell when most of the file is outdated. */
const recordBytes = { minute: 100, other: 500, slack: 256 * 1024 } as const;

/** Keeps a recorder's history in a journal. Nothing waits for it, and whatever fails costs only history. */
export class HistoryFile {
  private readonly journal: Journal;
  private readonly work = new DiskWork();
  private readonly jobs = new Loop(() => this.work.run(() => this.readAndWrite()));
  /** Where this process's timeline begins in the file. Undefined until the file has been read. */
  private baseMs: number | undefined;
  private busySinceMs: number | undefined;
  private triedMs = 0;
  private allowance: { writes: number; atMs: number } = { writes: extraWrites.most, atMs: 0 };
  private saved: { slot: number; columns?: string; event?: KeptEvent; runs: Set<string> } = {
    slot: 0,
    runs: new Set(),
  };
  private failure: string | undefined;
  private damagedMs = -Infinity;

  constructor(
    folder: string,
    private readonly recorder: Recorder,
  ) {
    this.journal = new Journal(join(folder, historyFileName));
  }

  get problems(): Problem[] {
    const { path } = this.journal;
    const { fault } = this;
    return fault ? [problem("history-unsaved", { object: `File/${path}` }, `${path} ${fault}`)] : [];
  }

  /** Reads the file if that has not been done, and writes what is new. Resolves when that has ended or failed. */
  save(): Promise<void> {
    this.triedMs = this.recorder.advance();
    this.busySinceMs ??= this.triedMs;
    return this.jobs.settle();
  }

  /** Call this every few seconds. Returns the save, if one was due. */
  saveIfDue(): Promise<void> | undefined {
    const nowMs = this.recorder.advance();
    const usualMs = Math.min(pauseMs.most, Math.max(pauseMs.least, this.triedMs / 2));
    if (this.busySinceMs !== undefined) return undefined;
    if (this.failure !== undefined) return nowMs - this.triedMs >= retryMs ? this.save() : undefined;
    if (nowMs - this.triedMs >= usualMs) return this.save();
    const earned = (nowMs - this.allowance.atMs) / extraWrites.earnedEachMs;
    const writes = Math.min(extraWrites.most, this.allowance.writes + earned);
    if (!this.recorder.outages.hasNews || writes < 1) return undefined;
    this.allowance = { writes: writes - 1, atMs: nowMs };
    return this.save();
  }

  /** Records that the daemon was stopped. `stateSaved` waits for the write. */
  close(): void {
    this.recorder.advance();
    this.recorder.timeline.current.ending = "stopped";
    this.work.expect(this.save());
  }

  private get fault(): string | undefined {
    const nowMs = this.recorder.timeline.current.endMs;
    const remedy = "A restart would lose the latest history. Check the disk, or give --history-dir another folder.";
    if (nowMs - (this.busySinceMs ?? nowMs) >= hungMs)
      return `has waited over ${hungMs / 1000} s for the disk. ${remedy}`;
    if (this.failure) return `${this.failure}. ${remedy}`;
    if (nowMs - this.damagedMs >= damageShownMs) return undefined;
    return "was damaged, and only its whole records are kept. Check the disk, and that nothing else writes there.";
  }

  private async readAndWrite(): Promise<void> {
    try {
      this.baseMs ??= await this.read();
      await this.write(this.baseMs);
      this.failure = undefined;
    } catch (error) {
      // Even a bug is only reported here. A file that ended the process would do so again at each start.
      const failure = `cannot be ${this.baseMs === undefined ? "read" : "written"}: ${reasonOf(error)}`;
      // That shortage is a problem of its own.
      this.failure = isDescriptorShortage(error) ? "" : failure;
    }
    this.busySinceMs = undefined;
  }

  private async read(): Promise<number> {
    const stored = new StoredHistory();
    const { isDamaged } = await this.journal.read((record) => stored.take(record));
    if (isDamaged) this.damagedMs = this.recorder.advance();
    return stored.restoreInto(this.recorder);
  }

  private async write(baseMs: number): Promise<void> {
    const { journal, recorder } = this;
    const { series, outages, events, timeline } = recorder;
    const minuteBytes = recordBytes.minute + (series.all.length * bytesPerColumn * 4) / 3;
    const others = outages.count + events.length + timeline.runs.length + series.all.length;
    const liveBytes = keptMinutes * minuteBytes + others * recordBytes.other;
    const isWhole = journal.bytes > 2 * liveBytes + recordBytes.slack || !(await journal.canAppend());
    await (isWhole
      ? journal.replace(this.records(baseMs, true), liveBytes)
      : journal.append(this.records(baseMs, false)));
  }

  /** All records, or those that have changed since the last call. The minutes are made only as they are taken. */
  private *records(baseMs: number, isWhole: boolean): Generator<object> {
    const { recorder, saved } = this;
    const nowMs = recorder.advance();
    const slot = Math.floor(nowMs / minuteMs);
    const series = recorder.series.all;
    const columns = columnsRecord(series);
    const runs = recorder.timeline.runs
      .filter(({ startMs }) => isWhole || startMs >= 0)
      .map((run) => shiftRun(run, baseMs));
    const changes = recorder.outages.takeChanges(nowMs);
    const entries = isWhole ? recorder.outages.entries(nowMs) : changes.entries;
    const unsaved = recorder.events.slice(saved.event ? recorder.events.indexOf(saved.event) + 1 : 0);
    const events = isWhole ? [...recorder.events] : unsaved.filter(({ atMs }) => atMs >= 0).slice(-eventsPerWrite);
    // The next sample may still add to the minute of the last one.
    const sampledSlot = Math.max(0, Math.floor(recorder.sampledMs / minuteMs));
    const runTexts = new Set(runs.map((run) => JSON.stringify(run)));
    this.saved = { slot: sampledSlot, columns: columns.id, event: recorder.events.at(-1), runs: runTexts };

    for (const run of runs) if (isWhole || !saved.runs.has(JSON.stringify(run))) yield { type: "run", run };
    for (const id of isWhole ? [] : changes.withdrawn) yield { type: "withdrawn", id };
    for (const entry of entries) yield { type: "outage", entry: shiftEntry(entry, baseMs) };
    for (const event of events) yield { type: "event", event: shiftEvent(event, baseMs) };
    if (isWhole || columns.id !== saved.columns) yield columns;
    yield* minuteRecords(series, columns.id, [isWhole ? slot - keptMinutes : saved.slot, slot], baseMs);
  }
}
