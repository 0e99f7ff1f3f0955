import { othersUp, type TrackedPath } from "./tracked-path.ts";
import { coversOf, type GatewayContext } from "./gateway-context.ts";

/** A move or a change of keys that interrupts a working path. */
export interface PlannedChange {
  path: TrackedPath;
  /** False if traffic has nowhere else to go, so that waiting would gain nothing. */
  needsDrain: boolean;
  apply(): void;
}

/** How long a path must have been empty, beside two round trips. It is for what is queued at either end. */
const emptyMs = 100;

/** Applies planned changes without loss: both ends first move their traffic off the path. One path drains at a time. */
export class Drain {
  private current: { path: TrackedPath; emptySinceMs: number } | undefined;

  constructor(private readonly gateway: GatewayContext) {}

  /** The path that traffic must leave. */
  get path(): TrackedPath | undefined {
    return this.current?.path;
  }

  /**
   * Takes all changes that are due. Those that need no drain are applied at once. Of the others, the last path's comes
   * first. A drain ends early if its change is no longer listed.
   */
  review(changes: readonly PlannedChange[], nowMs: number): void {
    for (const change of changes) if (!change.needsDrain) change.apply();
    const waiting = changes.filter(({ needsDrain }) => needsDrain);
    const change =
      waiting.find(({ path }) => path === this.path) ?? waiting.findLast(({ path }) => this.hasStandby(path, nowMs));
    if (change?.path !== this.path) this.current = change && { path: change.path, emptySinceMs: nowMs };
    if (!change || !this.current) return;

    const { path } = change;
    if (path.isCarrying || path.atPeer?.active) this.current.emptySinceMs = nowMs;
    else if (nowMs - this.current.emptySinceMs > emptyMs + 2 * path.watch.liveness.roundTripMs) {
      change.apply();
      this.current = undefined;
    }
  }

  /**
   * A path that is still "returning" has not earned the traffic, so no drain begins for it. One that may carry only some
   * of the traffic counts if there is no other, as a change of keys cannot wait for ever.
   */
  private hasStandby(path: TrackedPath, nowMs: number): boolean {
    const covers = coversOf(this.gateway, path);
    const standbys = covers.length > 0 ? covers : othersUp(this.gateway.paths, path);
    return standbys.some((other) => ["good", "poor"].includes(other.standing(nowMs)));
  }
}
