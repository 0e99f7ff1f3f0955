import { listTable, type HeldChain, type HeldTable } from "../nftables/listing.ts";
import { transact } from "../nftables/program.ts";
import { isPolicyChain, type Chain } from "../nftables/ruleset.ts";
import { asHeld, describeChain, fillCommands } from "./chains.ts";
import { planEntry, writeFor, type Comparison } from "./comparison.ts";

function describePolicies(chains: readonly HeldChain[]): Map<string, string> {
  return new Map(chains.filter(({ name }) => isPolicyChain(name)).map((chain) => [chain.name, describeChain(chain)]));
}

/**
 * The one writer of the policy chains' rules. A failover has no time to list the table first, so this compares with
 * what the last pass saw in the kernel and what was written since.
 */
export class PolicyChains {
  private known = new Map<string, string>();
  private writesRunning = 0;

  /** Lists the table, and learns from the listing unless a write of ours is under way. */
  list(table: string): HeldTable | undefined {
    const held = listTable(table);
    if (this.writesRunning === 0) this.known = describePolicies(held?.chains ?? []);
    return held;
  }

  /** For a pass that lists nothing. A chain that has gone must be forgotten, as it may come back with other rules. */
  keepOnly(chains: readonly Chain[]): void {
    const kept = new Set(chains.map(({ name }) => name.toString()));
    for (const name of this.known.keys()) if (!kept.has(name)) this.known.delete(name);
  }

  compare(table: string, desired: readonly Chain[]): Comparison {
    const compared = desired.map((chain) => {
      const wanted = asHeld(chain);
      return { chain, wanted, entry: planEntry("chain", describeChain(wanted), this.known.get(wanted.name)) };
    });
    const stale = compared.filter(({ entry }) => entry.action !== "keep");
    const write = async (): Promise<void> => {
      this.writesRunning++;
      try {
        await transact(
          table,
          stale.flatMap(({ chain }) => fillCommands(table, chain)),
        );
        for (const { wanted } of stale) this.known.set(wanted.name, describeChain(wanted));
      } finally {
        this.writesRunning--;
      }
    };
    const entries = compared.map(({ entry }) => entry);
    return { entries, puts: stale.length > 0 ? [writeFor(entries, write)] : [], removals: [] };
  }
}
