// The ways in which a slice's traffic can use a gateway's paths. Classes that use them alike share their assignments.
import type { MeteredUse, MultipathMode } from "./classes.ts";
import type { Slice } from "./model.ts";

export interface PathUse {
  /** From 0 to 5. */
  number: number;
  isBalanced: boolean;
  onMetered: MeteredUse;
}

/** Balanced flows are hashed into this many buckets, and each bucket is given to a path. Other traffic has one. */
export const bucketCount = 64;

const allUses = [false, true]
  .flatMap((isBalanced) =>
    (["withinBudget", "never", "always"] as const).map((onMetered) => ({ isBalanced, onMetered })),
  )
  .map((use, number): PathUse => ({ number, ...use }));

/** What a gateway's route serves: one path, within its budget. */
export const plainUse: PathUse = { number: 0, isBalanced: false, onMetered: "withinBudget" };

/** Takes a class, or a slice for its traffic that is in no class. `duplicate` and `resend` start on one path. */
export function useOf(traffic: { multipath: MultipathMode; onMetered?: MeteredUse }): PathUse {
  const { multipath, onMetered = "withinBudget" } = traffic;
  return allUses.find((use) => use.isBalanced === (multipath === "balance") && use.onMetered === onMetered) ?? plainUse;
}

/** Returns the uses of the slice's traffic, or none if the route alone serves all of it. */
export function usesOf(slice: Pick<Slice, "multipath" | "classes">): PathUse[] {
  if (slice.multipath !== "balance" && slice.classes.length === 0) return [];
  const uses = [...new Set([slice, ...slice.classes].map(useOf))];
  return uses.some(({ number }) => number !== plainUse.number) ? uses : [];
}

/** Whether the slice, or one of its classes, has one of the modes. */
export function hasMode(slice: Pick<Slice, "multipath" | "classes">, ...modes: MultipathMode[]): boolean {
  return modes.includes(slice.multipath) || slice.classes.some(({ multipath }) => modes.includes(multipath));
}

/** Where one use's traffic goes: for each bucket the number of a path, or undefined if it is refused. */
export interface Assignment {
  use: PathUse;
  buckets: readonly (number | undefined)[];
}
