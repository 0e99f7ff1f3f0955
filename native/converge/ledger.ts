import { isPolicyChain } from "../nftables/ruleset.ts";
import type { PlanEntry, Write } from "./comparison.ts";

/**
 * Tells one writer's repairs from its planned changes. A write is a repair if it restores an object that was right
 * after the last round, or removes one that has appeared since.
 */
export class Ledger {
  private standing = new Set<string>();
  /** Undefined before the first round, when anything may be an earlier run's. */
  private seen: Set<string> | undefined;
  private damaged = new Set<PlanEntry>();

  constructor(private readonly onRepair: (entry: PlanEntry) => void) {}

  /** Begins a round with all that it has compared. */
  open(entries: readonly PlanEntry[]): void {
    this.findDamage(entries);
    this.standing = new Set();
    this.seen = new Set();
    this.enter(entries);
  }

  /** Begins a round that has compared only some objects. What is known of the others stays. */
  openPart(entries: readonly PlanEntry[]): void {
    this.findDamage(entries);
    for (const { actual } of entries) if (actual !== undefined) this.standing.delete(actual);
    this.enter(entries);
  }

  /** Books changes that the writer itself has made between rounds. */
  restate(changes: readonly (readonly [before: string, after: string])[]): void {
    for (const [before, after] of changes) {
      if (this.standing.delete(before)) this.standing.add(after);
      if (this.seen?.delete(before)) this.seen.add(after);
    }
  }

  isRepair(entry: PlanEntry): boolean {
    return this.damaged.has(entry);
  }

  /** The same writes, each of which is booked once it has succeeded. */
  booking(writes: readonly Write[]): Write[] {
    return writes.map((write) => async () => {
      await write();
      for (const entry of write.entries ?? []) {
        if (entry.desired !== undefined) this.standing.add(entry.desired);
        if (this.isRepair(entry)) this.onRepair(entry);
      }
    });
  }

  private findDamage(entries: readonly PlanEntry[]): void {
    const { standing, seen } = this;
    // A pass lists a policy chain only when it makes or removes it.
    const isStray = ({ actual = "" }: PlanEntry): boolean => seen?.has(actual) === false && !isPolicyChain(actual);
    const isDamaged = (entry: PlanEntry): boolean =>
      entry.desired === undefined ? isStray(entry) : entry.action !== "keep" && standing.has(entry.desired);
    this.damaged = new Set(entries.filter(isDamaged));
  }

  private enter(entries: readonly PlanEntry[]): void {
    for (const entry of entries) {
      const { action, desired, actual } = entry;
      if (desired !== undefined && (action === "keep" || this.damaged.has(entry))) this.standing.add(desired);
      for (const text of [desired, actual]) if (text !== undefined) this.seen?.add(text);
    }
  }
}
