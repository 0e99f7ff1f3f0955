import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { budgetState, isSaveDue, readAfterMs } from "../../cnf/metering/budget.ts";
import { atTime, emptyCount, totalBytes, withReading, withStartDay } from "../../cnf/metering/count.ts";
import type { MonthCount } from "../../cnf/metering/count.ts";
import { monthStartMs } from "../../cnf/metering/month.ts";
import type { Wan } from "../../cnf/model.ts";
import { distinct } from "../../native/collections/diff.ts";
import type { Network } from "../../native/net/network.ts";
import type { DeviceCounters } from "../../native/netlink/counters.ts";
import { Alarm } from "../../native/timers/alarm.ts";
import type { StateFile } from "../store/state-file.ts";

export interface UsageMeterParts {
  file: Pick<StateFile<ReadonlyMap<string, MonthCount>>, "value" | "save">;
  /** By device index. Undefined if the kernel refuses. */
  readCounters(): ReadonlyMap<number, DeviceCounters> | undefined;
  /** A budget's state has changed. `hasBlockChanged`: a WAN has gone over its budget, or is no longer. */
  onChange(hasBlockChanged: boolean): void;
}

/** Where the kernel's cannot be read, no device counts as the same after a restart. */
function readBootId(): string {
  try {
    return readFileSync("/proc/sys/kernel/random/boot_id", "utf8").trim();
  } catch {
    return randomUUID();
  }
}

/** Counts each WAN device's bytes by month, keeps the counts in the state directory, and judges the budgets. */
export class UsageMeter {
  /** By device. One that is no longer a WAN stays until its month ends, as it may come back. */
  private readonly counts: Map<string, MonthCount>;
  private followed: { wans: readonly Wan[]; devices: Network["devices"] } | undefined;
  private readonly alarm = new Alarm(() => this.read());
  private readonly bootId = readBootId();
  private readMs = -Infinity;
  private savedMs: number | undefined;
  private verdicts = { near: "", over: "" };

  constructor(private readonly parts: UsageMeterParts) {
    // The first pass comes before the first reading, and must not close a WAN for a month that has ended.
    this.counts = new Map([...parts.file.value].map(([device, count]) => [device, atTime(count, Date.now())]));
  }

  countOf({ device, allowance }: Wan): MonthCount {
    return this.counts.get(device) ?? emptyCount(Date.now(), allowance.startDay);
  }

  isOverBudget(wan: Wan): boolean {
    const { allowance } = wan;
    return allowance.budgetBytes !== undefined && budgetState(allowance, totalBytes(this.countOf(wan))) === "over";
  }

  /** Takes in the WANs and devices as they now are, and reads the counters. */
  follow(wans: readonly Wan[], devices: Network["devices"]): void {
    this.followed = { wans: distinct(wans, ({ device }) => device), devices };
    this.read();
  }

  /** Brings the counts up to date. It also runs by itself, as often as the budgets need. */
  read(): void {
    if (!this.followed) return;
    const { wans, devices } = this.followed;
    const [nowMs, wallMs] = [performance.now(), Date.now()];
    const counters = wans.length > 0 ? this.parts.readCounters() : undefined;
    this.alarm.stop();
    for (const wan of wans) {
      const live = devices.get(wan.device);
      const counted = live && counters?.get(live.index);
      const before = this.countOf(wan);
      const identity = [this.bootId, live?.index, live?.mac].join(" ");
      const upToDate = (count: MonthCount): MonthCount =>
        counted ? withReading(count, { ...counted, identity }) : count;
      // The bytes go to the month of the last reading. If that has ended, the new month counts from this one.
      const added = upToDate(before);
      const count = upToDate(withStartDay(atTime(added, wallMs), wan.allowance.startDay, wallMs));
      this.counts.set(wan.device, count);
      const bytesPerMs = (totalBytes(added) - totalBytes(before)) / Math.max(1, nowMs - this.readMs);
      const monthLeftMs = monthStartMs(count.month + 1, count.startDay) - wallMs;
      this.alarm.ringBy(nowMs + Math.min(monthLeftMs, readAfterMs(wan.allowance, totalBytes(count), bytesPerMs)));
    }
    this.readMs = nowMs;
    const hasChanged = this.judge(wans);
    if (hasChanged || wans.some((wan) => this.isSaveDue(wan, nowMs)) || this.savedMs === undefined) this.save(wans);
  }

  /** Goes on from the counts in the file, which are now another gateway's. */
  adopt(): void {
    for (const [device, count] of this.parts.file.value) this.counts.set(device, count);
    this.read();
  }

  /** Stores the latest counts. */
  stop(): void {
    this.read();
    if (this.followed) this.save(this.followed.wans);
    this.followed = undefined;
    this.alarm.stop();
  }

  /** Tells the owner if a budget's state has changed, and returns whether one has. */
  private judge(wans: readonly Wan[]): boolean {
    const devicesThatAre = (state: "near" | "over"): string =>
      wans
        .flatMap((wan) => (budgetState(wan.allowance, totalBytes(this.countOf(wan))) === state ? wan.device : []))
        .join();
    const { near, over } = this.verdicts;
    this.verdicts = { near: devicesThatAre("near"), over: devicesThatAre("over") };
    const hasChanged = near !== this.verdicts.near || over !== this.verdicts.over;
    if (hasChanged) this.parts.onChange(over !== this.verdicts.over);
    return hasChanged;
  }

  private isSaveDue(wan: Wan, nowMs: number): boolean {
    const saved = this.parts.file.value.get(wan.device);
    const count = this.countOf(wan);
    if (saved?.month !== count.month || saved.startDay !== count.startDay) return true;
    const bytes = { savedBytes: totalBytes(saved), usedBytes: totalBytes(count) };
    return isSaveDue(wan.allowance, bytes, nowMs - (this.savedMs ?? 0));
  }

  private save(wans: readonly Wan[]): void {
    for (const [device, count] of this.counts)
      if (!wans.some((wan) => wan.device === device) && totalBytes(atTime(count, Date.now())) === 0)
        this.counts.delete(device);
    this.savedMs = performance.now();
    this.parts.file.save(new Map(this.counts));
  }
}
