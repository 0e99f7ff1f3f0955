import type { HeldTable } from "../../native/nftables/listing.ts";
import type { Inputs } from "../sources/inputs.ts";
import type { Store } from "../store/store.ts";

/**
 * A source that has not synced never causes a deletion. If the kernel holds an earlier run's work and the state
 * directory does not tell what asked for it, the source that cannot be read may have.
 */
export function mustHoldBack({ partial }: Inputs, held: HeldTable | undefined, { site, sources }: Store): boolean {
  const isKnown = sources.isRecalled && Object.keys(site.value.allocations).length > 0;
  return partial && held !== undefined && !isKnown;
}
