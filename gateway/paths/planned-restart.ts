import type { PlannedChange } from "./drain.ts";
import { othersUp, type TrackedPath } from "./tracked-path.ts";

/** How long a path that has been restarted is waited for. After that it may never come back, and the next one goes. */
const comebackMs = 15_000;

/**
 * Returns the restart of a tunnel that can take its new sources in no other way. The paths take turns, so the gateway
 * loses no packet if it has two that work.
 */
export function plannedRestart(
  paths: readonly TrackedPath[],
  path: TrackedPath,
  nowMs: number,
): PlannedChange | undefined {
  if (path.tunnel.state !== "connected" || !path.tunnel.needsRestart) return undefined;
  const isComingBack = (other: TrackedPath): boolean =>
    other !== path && (other.isComingUp(nowMs) || nowMs - other.restarts.lastMs < comebackMs);
  return {
    path,
    needsDrain: path.isUp && (othersUp(paths, path).length > 0 || paths.some(isComingBack)),
    apply() {
      path.restarts = { count: path.restarts.count + 1, lastMs: nowMs };
      path.restart(nowMs);
    },
  };
}
