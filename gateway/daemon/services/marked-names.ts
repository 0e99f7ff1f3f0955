import { distinct } from "../../../native/collections/diff.ts";

/** The ids of the names that one run has worked out, by why it did. */
export type Updated = Record<"changed" | "rerouted", Set<string>>;

/** The ids of the names to work out again. */
export class MarkedNames {
  private readonly stale = new Set<string>();
  private readonly rerouted = new Set<string>();

  /** Anything about these may have changed. */
  markStale(ids: Iterable<string>): void {
    for (const id of ids) this.stale.add(id);
  }

  /** Only the choice of a site may have changed for these. They go first. */
  markRerouted(ids: Iterable<string>): void {
    for (const id of ids) this.rerouted.add(id);
  }

  /** Returns the marked ids with those that are `waiting`, in the order to work them out, and notes them in `updated`. */
  take(waiting: readonly string[], updated: Updated): string[] {
    const { rerouted, stale } = this;
    const ids = distinct([...rerouted, ...waiting, ...stale]);
    for (const id of rerouted) updated.rerouted.add(id);
    for (const id of stale) updated.changed.add(id);
    rerouted.clear();
    stale.clear();
    return ids;
  }
}
