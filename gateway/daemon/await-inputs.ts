import type { HeldTable } from "../../native/nftables/listing.ts";
import type { Inputs } from "../sources/inputs.ts";
import type { Store } from "../store/store.ts";

/**
 * Whether the first pass must wait for a source that cannot be read. It must if the kernel holds an earlier run's table
 * and the state directory does not say what that was built from. The missing source may have asked for it, and a source
 * that has not synced must never cause a deletion.
 */
export function mustAwaitInputs({ partial }: Inputs, held: HeldTable | undefined, { site, sources }: Store): boolean {
  const isKnown = sources.isRestored && Object.keys(site.value.allocations).length > 0;
  return partial && held !== undefined && !isKnown;
}
