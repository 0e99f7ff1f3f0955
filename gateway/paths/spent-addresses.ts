import type { Address } from "../../native/net/address.ts";
import { isDrainedAtEitherEnd, isOverBudgetAtEitherEnd, type GatewayContext } from "./gateway-context.ts";
import { isDrainedCost, isOverBudgetCost } from "./report.ts";
import type { TrackedPath } from "./tracked-path.ts";

/**
 * The server's addresses whose WANs are over their budgets, or drained. A client learns one only by being there, and
 * needs to only when all of its paths are on such WANs. The server counts the end of either as the return of a WAN.
 */
export class SpentAddresses {
  private readonly addresses = new Set<Address>();
  private learntFrom = "";

  has(address: Address): boolean {
    return this.addresses.has(address);
  }

  review(gateway: GatewayContext, nowMs: number): void {
    const { paths, peer } = gateway;
    if (this.addresses.size > 0 && this.learntFrom !== peerState(gateway)) this.addresses.clear();
    // A path that is "good" has been at its address for long enough for the peer's report to be about that one.
    const isOut = (path: TrackedPath): boolean =>
      isOverBudgetAtEitherEnd(gateway, path) || isDrainedAtEitherEnd(gateway, path);
    const isStranded = paths.every((path) => isOut(path) && path.standing(nowMs) === "good");
    if (!isStranded) return;
    this.learntFrom = peerState(gateway);
    for (const { path, placement } of paths) {
      const cost = peer.reportOn(path.port, nowMs)?.cost ?? 0;
      if (placement.place && (isOverBudgetCost(cost) || isDrainedCost(cost)))
        this.addresses.add(placement.place.address);
    }
  }
}

function peerState({ peer: { lastReport } }: GatewayContext): string {
  return `${lastReport?.sender?.instance ?? ""} ${lastReport?.wanReturns ?? ""}`;
}
