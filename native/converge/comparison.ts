import { diff } from "../collections/diff.ts";
import { expectedFailure } from "../process/descriptors.ts";
import { TimeSlice } from "../timers/time-slice.ts";

/** One object, as we want it and as the kernel has it. */
export interface PlanEntry {
  kind: string;
  action: "keep" | "add" | "change" | "remove";
  desired?: string;
  actual?: string;
}

export type Write = (() => void | Promise<void>) & { /** What it settles. */ entries?: readonly PlanEntry[] };

export function writeFor(entries: readonly PlanEntry[], write: () => void | Promise<void>): Write {
  return Object.assign(write, { entries: entries.filter(({ action }) => action !== "keep") });
}

/** The same value is the dry run and, once its writes are run, the change. */
export interface Comparison {
  entries: PlanEntry[];
  /** Additions and changes. They run before any removal, so that nothing is uncovered in between. */
  puts: Write[];
  removals: Write[];
}

export const nothingCompared: Comparison = { entries: [], puts: [], removals: [] };

/** For objects that are no longer planned and need no write, so that a ledger can forget them. */
export function dropped(kind: string, descriptions: readonly string[]): Comparison {
  return { ...nothingCompared, entries: descriptions.map((actual) => planEntry(kind, undefined, actual)) };
}

export interface ObjectKind<Item> {
  name: string;
  key(item: Item): string;
  /** Two objects with the same key are equal if their descriptions are. */
  describe(item: Item): string;
  put(item: Item, held?: Item): void | Promise<void>;
  remove(item: Item): void | Promise<void>;
}

export function planEntry(kind: string, desired: string | undefined, actual: string | undefined): PlanEntry {
  if (actual === undefined) return { kind, action: "add", desired };
  if (desired === undefined) return { kind, action: "remove", actual };
  return { kind, action: desired === actual ? "keep" : "change", desired, actual };
}

/** Puts run in the order of `desired`, and removals in the order of `held`. */
export function compare<Item>(kind: ObjectKind<Item>, desired: readonly Item[], held: readonly Item[]): Comparison {
  const { matched, extra } = diff(desired, held, (item: Item) => kind.key(item));
  const partners = new Map(matched);
  const comparison: Comparison = { entries: [], puts: [], removals: [] };
  for (const item of desired) {
    const partner = partners.get(item);
    const entry = planEntry(kind.name, kind.describe(item), partner === undefined ? undefined : kind.describe(partner));
    comparison.entries.push(entry);
    if (entry.action !== "keep") comparison.puts.push(writeFor([entry], () => kind.put(item, partner)));
  }
  for (const item of extra) {
    const entry = planEntry(kind.name, undefined, kind.describe(item));
    comparison.entries.push(entry);
    comparison.removals.push(writeFor([entry], () => kind.remove(item)));
  }
  return comparison;
}

export function combine(...comparisons: Comparison[]): Comparison {
  return {
    entries: comparisons.flatMap(({ entries }) => entries),
    puts: comparisons.flatMap(({ puts }) => puts),
    removals: comparisons.flatMap(({ removals }) => removals),
  };
}

/**
 * Runs all writes, also after one fails, and returns the failures. It yields after a write, so that probes can run, but
 * not after any of the first `urgentCount`.
 */
export async function runWrites(writes: readonly Write[], urgentCount: number = 0): Promise<string[]> {
  const failures: string[] = [];
  const time = new TimeSlice();
  for (const [index, write] of writes.entries()) {
    try {
      await write();
    } catch (error) {
      failures.push(expectedFailure(error));
    }
    if (index >= urgentCount) await time.pause();
  }
  return failures;
}
