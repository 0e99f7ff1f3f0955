// Which of a gateway's other paths carries the copies and repairs of `duplicate` and `resend`.
import type { GatewayContext } from "./gateway-context.ts";
import { standings } from "./report.ts";
import type { TrackedPath } from "./tracked-path.ts";

/**
 * Returns the paths that may carry them, best first: by standing, then those on another WAN than the active path, then
 * by cost. A path that is leaving carries none, so that it can drain.
 */
export function standbyOrder({ paths, active, site }: GatewayContext, nowMs: number): TrackedPath[] {
  const standingOf = (path: TrackedPath): number => standings.indexOf(path.standing(nowMs));
  const sharesWan = (path: TrackedPath): number => Number(path.uplink(site.uplinks) === active?.uplink(site.uplinks));
  const costOf = (path: TrackedPath): number => path.ownCost(site.uplinks) + (path.atPeer?.cost ?? 0);
  return paths
    .filter((path) => standingOf(path) < standings.indexOf("leaving"))
    .sort(
      (one, other) =>
        standingOf(one) - standingOf(other) || sharesWan(one) - sharesWan(other) || costOf(one) - costOf(other),
    );
}
