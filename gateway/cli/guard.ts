import { compareTable } from "../../native/converge/chains.ts";
import { runWrites } from "../../native/converge/comparison.ts";
import { Failure } from "../../native/errors/failure.ts";
import { listTable } from "../../native/nftables/listing.ts";
import { isNamespaceLocked } from "../../native/sockets/lock-holder.ts";
import { SiteKernel } from "../daemon/kernel.ts";
import { requireKernelAccess } from "../daemon/prerequisites.ts";
import { resolveSite } from "../site/site.ts";
import { planStartGuard, startingTable } from "../site/start-guard.ts";
import { InputFiles } from "../sources/inputs.ts";
import { storedSource } from "../sources/stored.ts";
import { Store } from "../store/store.ts";
import { siteOptions, type InputFlags } from "./flags.ts";
import { report } from "./output.ts";

/**
 * `slicegate guard`: blocks the LANs and slices in nftables until the daemon has started. Unreadable inputs do not stop
 * it, as the state directory alone may say what to block.
 */
export async function guard(flags: InputFlags & { stateDir: string; json?: boolean }): Promise<number> {
  await requireKernelAccess();
  const store = new Store(flags.stateDir);
  const inputs = new InputFiles(flags, store.sources.value, [storedSource(store.sources.value)]).read();
  // Add nothing if the daemon or its table is here. It removes this guard only as it starts, and traffic that its own
  // rules allow must go on.
  if (isNamespaceLocked() || listTable(inputs.claim.nftTable)) {
    const nothing = { devices: [], subnets: [], problems: [] };
    return report(nothing, flags.json, () => ["The daemon or its guards are here already, so nothing is changed."]);
  }
  const network = new SiteKernel(store.host).network(inputs.settings.ha?.addresses);
  const { chains, ...closed } = planStartGuard(
    resolveSite(inputs, siteOptions(flags), network, store.site.value, Date.now()),
  );
  const [failure] = await runWrites(compareTable(startingTable, { chains, sets: [] }, listTable(startingTable)).puts);
  if (failure) throw new Failure(`Could not ${failure}.`);
  return report({ ...closed, problems: [] }, flags.json, () => [
    `Closed until the daemon has started: ${[...closed.devices, ...closed.subnets].join(", ") || "nothing"}.`,
  ]);
}
