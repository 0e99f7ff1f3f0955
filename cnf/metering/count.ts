// One WAN's bytes in the present month, from its device's counters and a wall clock that may be wrong. Pure.
import type { DeviceCounters } from "../../native/netlink/counters.ts";
import { monthAt, type Month } from "./month.ts";

export interface Reading extends DeviceCounters {
  /** Differs for another device, or after a boot. Counters can be compared only while it is the same. */
  identity: string;
}

export interface MonthCount extends DeviceCounters {
  month: Month;
  startDay: number;
  /** The device's counters, as far as they have been counted. */
  reading?: Reading;
  /** The month that the clock shows, while that is before `month`. */
  clockMonth?: Month;
  /** The count that has just ended. It comes back if the clock does, and is dropped at `untilMs`. */
  former?: DeviceCounters & { month: Month; untilMs: number };
}

const formerKeptMs = 86_400_000;

export function totalBytes({ receivedBytes, sentBytes }: DeviceCounters): number {
  return receivedBytes + sentBytes;
}

export function emptyCount(wallMs: number, startDay: number): MonthCount {
  return { month: monthAt(wallMs, startDay), startDay, receivedBytes: 0, sentBytes: 0 };
}

/**
 * Adds what the device has carried since the last reading. A counter that has fallen was reset. A device that is seen
 * for the first time adds nothing, as its counters may be those of years on another line.
 */
export function withReading(count: MonthCount, reading: Reading): MonthCount {
  const last = count.reading?.identity === reading.identity ? count.reading : reading;
  const added = (key: keyof DeviceCounters): number => reading[key] - (reading[key] < last[key] ? 0 : last[key]);
  return {
    ...count,
    receivedBytes: count.receivedBytes + added("receivedBytes"),
    sentBytes: count.sentBytes + added("sentBytes"),
    reading,
  };
}

/**
 * Starts a new month if the clock shows a later one. A clock that shows an earlier one, as before NTP has set it, ends
 * nothing until it passes a month's end itself: it may be right, and the stored month wrong.
 *
 * A new month has no reading, as the bytes since the last one may be the old month's.
 */
export function atTime(count: MonthCount, wallMs: number): MonthCount {
  const { month, startDay, receivedBytes, sentBytes, reading, clockMonth, former } = count;
  const shown = monthAt(wallMs, startDay);
  const fresh = emptyCount(wallMs, startDay);
  const goingOn = { ...fresh, reading };
  if (shown === month)
    return { ...goingOn, receivedBytes, sentBytes, former: former && wallMs < former.untilMs ? former : undefined };
  if (shown > month)
    return { ...fresh, former: { month, receivedBytes, sentBytes, ...former, untilMs: wallMs + formerKeptMs } };
  if (shown === former?.month)
    return { ...goingOn, receivedBytes: former.receivedBytes + receivedBytes, sentBytes: former.sentBytes + sentBytes };
  return shown - 1 === clockMonth ? fresh : { ...count, clockMonth: shown };
}

/** Keeps the bytes, and has them end with the month that the new day gives. Call `atTime` first. */
export function withStartDay(count: MonthCount, startDay: number, wallMs: number): MonthCount {
  if (startDay === count.startDay) return count;
  const shown = monthAt(wallMs, startDay);
  const months = count.clockMonth === undefined ? { month: shown } : { clockMonth: shown };
  return { ...count, ...months, startDay, former: undefined };
}
