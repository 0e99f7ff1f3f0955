// Narrows a comparison to the fragments that have been planned anew. The others have the same objects in both plans.
import type { KernelState } from "./state.ts";

/** The kinds of objects that have only one planner each, so that they can be compared apart from the rest. */
export type StatePart = Pick<KernelState, "routes" | "rules" | "chains" | "sets">;

function only<Item>(items: Item[], others: Item[]): Item[] {
  if (items === others) return [];
  const shared = new Set(others);
  return items.filter((item) => !shared.has(item));
}

function partOnlyIn(state: StatePart, other: StatePart): StatePart {
  return {
    routes: only(state.routes, other.routes),
    rules: only(state.rules, other.rules),
    chains: only(state.chains, other.chains),
    sets: only(state.sets, other.sets),
  };
}

/** Returns each state without the objects that both share. What is left may still be equal by value. */
export function changeBetween(before: StatePart, after: StatePart): { before: StatePart; after: StatePart } {
  return { before: partOnlyIn(before, after), after: partOnlyIn(after, before) };
}
