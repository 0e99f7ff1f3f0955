import { placeOfCost } from "./report.ts";
import type { Uplinks } from "./uplinks.ts";

/** Longer than this site takes to find a WAN of its own dead, or a path to connect again after a WAN's return. */
const settlingMs = 30_000;

/** The best of the peer's WANs that carry a gateway's traffic, as the peer's probes describe it. */
export interface PeerWan {
  /** 0 is the peer's first choice. */
  place: number;
  isMetered: boolean;
  /** Traffic has stayed off the peer's first choice for a while, and no fault of this site explains that. */
  isUnexplained: boolean;
}

/** A path that is up and carries traffic: the WAN that it takes here, and what the peer reports of its end. */
export interface CarryingPath {
  ownPlace: number;
  atPeer: { cost: number; metered: boolean };
}

/** Whether a WAN here that ranks at least as high as this place takes no tunnels. */
function isWanOut({ all, online }: Uplinks, place: number): boolean {
  return all.some(({ number, cost, isOverBudget }) => cost <= place && (isOverBudget || !online.includes(number)));
}

/**
 * Follows which of the peer's WANs is in use. A path joins one WAN at each end, so the loss of a WAN here also moves
 * traffic to another WAN there. That must not be taken for the peer's trouble.
 */
export class PeerWanWatch {
  private unexplainedSinceMs: number | undefined;

  /** `isReturning` says that another path works again, and traffic waits to go back to it. */
  review(
    carrying: readonly CarryingPath[],
    uplinks: Uplinks,
    isReturning: boolean,
    nowMs: number,
  ): PeerWan | undefined {
    const [best] = carrying.toSorted((one, other) => placeOfCost(one.atPeer.cost) - placeOfCost(other.atPeer.cost));
    const place = best ? placeOfCost(best.atPeer.cost) : 0;
    const sinceMs = this.unexplainedSinceMs ?? nowMs;
    const hasSettled = nowMs - sinceMs >= settlingMs;
    const isExplained = !best || place === 0 || isWanOut(uplinks, best.ownPlace) || (isReturning && !hasSettled);
    this.unexplainedSinceMs = isExplained ? undefined : sinceMs;
    return best && { place, isMetered: best.atPeer.metered, isUnexplained: !isExplained && hasSettled };
  }
}
