import { compareTable } from "../../native/converge/chains.ts";
import { compareHostSettings } from "../../native/converge/host-settings.ts";
import type { Claim } from "../../native/net/claim.ts";
import type { Network } from "../../native/net/network.ts";
import type { SitePlan } from "../site/plan.ts";
import type { PassResult, SiteKernel } from "./kernel.ts";

interface Pass extends Pick<PassResult, "guarded" | "forwarding"> {
  claim: Claim;
  plan: SitePlan;
}

/**
 * Tracks whether the daemon is ready: the kernel forwards, behind guards that this run installed. A refused edit does
 * not change that while the earlier guards are in place. What an earlier run left does not count, because until a pass
 * succeeds no tunnel runs and nothing fails over.
 */
export class Readiness {
  isReady = false;
  private lastGuarded: Pass | undefined;
  private lastForwarding: Pass | undefined;

  follow(pass: Pass, kernel: SiteKernel, network: Network): void {
    if (pass.guarded) this.lastGuarded = pass;
    if (pass.forwarding) this.lastForwarding = pass;
    this.isReady = (pass.guarded || this.guardsStand(kernel)) && (pass.forwarding || this.forwards(kernel, network));
  }

  private guardsStand(kernel: SiteKernel): boolean {
    if (!this.lastGuarded) return false;
    const { claim, plan } = this.lastGuarded;
    const held = kernel.listTable(claim);
    const { entries } = compareTable(claim.nftTable, plan.state, held);
    return !held?.isDormant && entries.every(({ action }) => action === "keep" || action === "remove");
  }

  private forwards({ socket }: SiteKernel, network: Network): boolean {
    if (!this.lastForwarding) return false;
    return compareHostSettings(socket, network, this.lastForwarding.plan.forwarding, () => undefined).puts.length === 0;
  }
}
