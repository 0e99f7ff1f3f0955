// The history as the records of a journal. A later record replaces an earlier one of the same run, outage or minute.
// The file has a timeline of its own, on which this process's 0 is `baseMs`.
import { createHash } from "node:crypto";
import * as z from "zod";
import type { Event } from "../status/types.ts";
import { faultKinds, harms, minuteMs, type Entry, type KeptEvent } from "./model.ts";
import { codesPerSlot } from "./ring.ts";
import type { SubjectSeries } from "./series.ts";
import { runEndings, type Run } from "./timeline.ts";

export const bytesPerColumn = 2 * codesPerSlot;

/** Some 300 years either way, within which every sum of times is still a date. */
const time = z.number().min(-1e13).max(1e13);
const count = z.int().nonnegative();
const text = z.string().optional();
const figure = z.number().optional();
const subject = z.object({ object: z.string(), name: z.string(), namespace: text, slice: text, peer: text });

const run = z.object({
  startMs: time,
  endMs: time,
  epochMs: time,
  ending: z.enum(runEndings),
}) satisfies z.ZodType<Run>;

const entry = z.object({
  id: z.string(),
  track: z.string(),
  kind: z.enum(faultKinds),
  subject,
  cause: z.string(),
  startMs: time,
  endMs: time.optional(),
  failures: count,
  harm: z.enum(harms),
  movedTo: text,
  lostMs: count,
  losingSinceMs: time.optional(),
  gateways: z.array(z.string()),
  gatewayCount: count,
  before: z.object({ rttMs: figure, lossPercent: figure, sentKbps: figure, receivedKbps: figure }).optional(),
}) satisfies z.ZodType<Entry>;

const event = z.object({
  atMs: time,
  type: z.custom<Event["type"]>((type) => typeof type === "string"),
  severity: z.enum(["info", "warning", "error"] satisfies Event["severity"][]),
  object: z.string(),
  message: z.string(),
});

/** A later release may add other types, which this one skips. */
export const recordSchema = z.discriminatedUnion("type", [
  z.object({ type: z.literal("run"), run }),
  z.object({ type: z.literal("outage"), entry }),
  z.object({ type: z.literal("withdrawn"), id: z.string() }),
  z.object({ type: z.literal("event"), event }),
  z.object({ type: z.literal("columns"), id: z.string(), subjects: z.array(subject) }),
  z.object({ type: z.literal("minute"), startMs: time, columns: z.string(), codes: z.string() }),
]);

export type HistoryRecord = z.infer<typeof recordSchema>;

export function shiftRun(one: Run, byMs: number): Run {
  return { startMs: one.startMs + byMs, endMs: one.endMs + byMs, epochMs: one.epochMs - byMs, ending: one.ending };
}

export function shiftEntry(one: Entry, byMs: number): Entry {
  const shift = (atMs: number | undefined): number | undefined => (atMs === undefined ? undefined : atMs + byMs);
  return { ...one, startMs: one.startMs + byMs, endMs: shift(one.endMs), losingSinceMs: shift(one.losingSinceMs) };
}

export function shiftEvent(one: KeptEvent, byMs: number): KeptEvent {
  return { ...one, atMs: one.atMs + byMs };
}

/** Says whose figures the minutes hold that have its id. */
export function columnsRecord(series: readonly SubjectSeries[]): Extract<HistoryRecord, { type: "columns" }> {
  const subjects = series.map((one) => one.subject);
  const id = createHash("sha256").update(JSON.stringify(subjects)).digest("base64url").slice(0, 8);
  return { type: "columns", id, subjects };
}

/** The minutes from `firstSlot` to `lastSlot` in which anything was measured. */
export function* minuteRecords(
  series: readonly SubjectSeries[],
  columns: string,
  [firstSlot, lastSlot]: readonly [number, number],
  baseMs: number,
): Generator<HistoryRecord> {
  const bytes = Buffer.alloc(series.length * bytesPerColumn);
  for (let slot = firstSlot; slot <= lastSlot; slot++) {
    bytes.fill(0);
    series.forEach(({ minutes }, column) => minutes.store(slot, bytes, column * bytesPerColumn));
    if (bytes.some(Boolean))
      yield { type: "minute", startMs: baseMs + slot * minuteMs, columns, codes: bytes.toString("base64") };
  }
}
