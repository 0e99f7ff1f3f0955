import { setImmediate as yieldToEvents } from "node:timers/promises";
import { lostMsOf, minuteMs, type Entry, type KeptEvent, type Subject } from "./model.ts";
import type { Recorder } from "./recorder.ts";
import { bytesPerColumn, recordSchema, shiftEntry, shiftEvent, shiftRun } from "./records.ts";
import { keptMinutes } from "./series.ts";
import type { Run } from "./timeline.ts";

/** After a longer stop, a fault that is there again is another outage. */
const longestBridgedMs = 10 * minuteMs;
const minutesPerTurn = 32;

/** Collects a journal's records, and then puts them before all that the recorder has. */
export class StoredHistory {
  private readonly runs = new Map<number, Run>();
  private readonly entries = new Map<string, Entry>();
  private readonly events: KeptEvent[] = [];
  private readonly columns = new Map<string, Subject[]>();
  private readonly minutes = new Map<number, { columns: string; codes: string }>();
  private lastMs = -Infinity;

  take(value: unknown): void {
    const record = recordSchema.safeParse(value).data;
    switch (record?.type) {
      case "run":
        this.runs.set(record.run.startMs, record.run);
        return this.reach(record.run.endMs);
      case "outage":
        this.entries.set(record.entry.id, record.entry);
        return this.reach(record.entry.endMs ?? record.entry.startMs);
      case "withdrawn":
        return void this.entries.delete(record.id);
      case "event":
        this.events.push(record.event);
        return this.reach(record.event.atMs);
      case "columns":
        return void this.columns.set(record.id, record.subjects);
      case "minute":
        this.minutes.set(record.startMs, record);
        return this.reach(record.startMs);
      case undefined:
    }
  }

  /** Returns the time in the file at which this process's timeline begins. It is on a minute that no earlier run has. */
  async restoreInto(recorder: Recorder): Promise<number> {
    const baseMs = Number.isFinite(this.lastMs) ? (Math.floor(this.lastMs / minuteMs) + 1) * minuteMs : 0;
    const runs = [...this.runs.values()].map((run) => shiftRun(run, -baseMs));
    const last = runs.sort((one, other) => one.startMs - other.startMs).at(-1);
    if (!last) return baseMs;
    const { timeline } = recorder;
    const { epochMs, startMs } = timeline.runs[0] ?? timeline.current;
    timeline.restore(runs);

    const entries = [...this.entries.values()].map((entry) => shiftEntry(entry, -baseMs));
    const finished = entries.filter(({ endMs }) => endMs !== undefined);
    const cutShort = entries
      .filter(({ endMs }) => endMs === undefined)
      .map((entry) => ({ ...entry, endMs: last.endMs, lostMs: lostMsOf(entry, last.endMs), losingSinceMs: undefined }));
    recorder.outages.restore(finished, cutShort, epochMs + startMs - (last.epochMs + last.endMs) < longestBridgedMs);
    recorder.events = [...this.events.map((event) => shiftEvent(event, -baseMs)), ...recorder.events];
    await this.restoreMinutes(recorder, baseMs);
    recorder.expire(recorder.advance());
    return baseMs;
  }

  private async restoreMinutes({ series }: Recorder, baseMs: number): Promise<void> {
    let count = 0;
    for (const [startMs, { columns, codes }] of this.minutes) {
      const slot = Math.floor((startMs - baseMs) / minuteMs);
      const subjects = this.columns.get(columns) ?? [];
      const bytes = Buffer.from(codes, "base64");
      if (slot < -keptMinutes || bytes.length !== subjects.length * bytesPerColumn) continue;
      subjects.forEach((subject, column) => {
        const at = column * bytesPerColumn;
        // A subject that was removed has empty columns, which must not keep it for another day.
        if (bytes.subarray(at, at + bytesPerColumn).some(Boolean))
          series.open(subject).minutes.restore(slot, bytes, at);
      });
      if (++count % minutesPerTurn === 0) await yieldToEvents();
    }
  }

  private reach(atMs: number): void {
    this.lastMs = Math.max(this.lastMs, atMs);
  }
}
