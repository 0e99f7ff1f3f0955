import type { Address } from "../../native/net/address.ts";
import { isOverBudgetAtEitherEnd, type GatewayContext } from "./gateway-context.ts";
import { isOverBudgetCost } from "./report.ts";

/**
 * The server's addresses whose WANs are over their budgets. A client learns one only by being there, and needs to only
 * when none of its paths is within budget. The server counts the end of a budget's block as the return of a WAN.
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
    const isStranded = paths.every((path) => isOverBudgetAtEitherEnd(gateway, path) && path.standing(nowMs) === "good");
    if (!isStranded) return;
    this.learntFrom = peerState(gateway);
    for (const { path, placement } of paths)
      if (placement.place && isOverBudgetCost(peer.reportOn(path.port, nowMs)?.cost ?? 0))
        this.addresses.add(placement.place.address);
  }
}

function peerState({ peer: { lastReport } }: GatewayContext): string {
  return `${lastReport?.sender?.instance ?? ""} ${lastReport?.wanReturns ?? ""}`;
}
