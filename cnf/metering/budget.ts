// A WAN's monthly budget: how much of it is left, and how often that must be read and stored. Pure.
import type { WanOptions } from "../intent.ts";
import type { Allowance } from "../model.ts";

export const bytesPerMegabyte = 1_000_000;

/** `near`: the share to warn at has been used. */
export const budgetStates = ["within", "near", "over"] as const;
export type BudgetState = (typeof budgetStates)[number];

/** `idle` bounds how long a burst goes unseen, and `busy` how far a running transfer overshoots. */
const readMs = { busy: 50, idle: 250, withBudget: 10_000, withoutBudget: 60_000 } as const;
/** 1 Gbit/s. A faster line is taken at its own rate once that has been seen. */
const assumedBytesPerMs = 125_000;
const saveMs = { least: 10_000, most: 3_600_000 } as const;
const unsavedShare = 0.01;

export function allowanceOf(options: Partial<WanOptions>): Allowance {
  const { monthlyMegabytes, monthStartDay = 1, monthlyWarnPercent = 80 } = options;
  const budgetBytes = monthlyMegabytes === undefined ? undefined : monthlyMegabytes * bytesPerMegabyte;
  return { startDay: monthStartDay, budgetBytes, warnPercent: monthlyWarnPercent };
}

export function budgetState({ budgetBytes = Infinity, warnPercent }: Allowance, usedBytes: number): BudgetState {
  if (usedBytes >= budgetBytes) return "over";
  return usedBytes >= (budgetBytes * warnPercent) / 100 ? "near" : "within";
}

/** When to read the counters again: before the line could use up what is left. */
export function readAfterMs({ budgetBytes }: Allowance, usedBytes: number, bytesPerMs: number): number {
  if (budgetBytes === undefined) return readMs.withoutBudget;
  const leftBytes = budgetBytes - usedBytes;
  if (leftBytes <= 0) return readMs.withBudget;
  const ifBurstMs = Math.max(readMs.idle, leftBytes / assumedBytesPerMs);
  const atThisRateMs = Math.max(readMs.busy, leftBytes / bytesPerMs / 2);
  return Math.min(readMs.withBudget, ifBurstMs, atThisRateMs);
}

/** Whether to store a count: after each hundredth of the budget, and else once an hour. That spares a flash disk. */
export function isSaveDue(
  { budgetBytes = Infinity }: Allowance,
  { savedBytes, usedBytes }: { savedBytes: number; usedBytes: number },
  sinceSaveMs: number,
): boolean {
  const isMuch = savedBytes < budgetBytes && usedBytes - savedBytes >= unsavedShare * budgetBytes;
  return usedBytes !== savedBytes && sinceSaveMs >= (isMuch ? saveMs.least : saveMs.most);
}
