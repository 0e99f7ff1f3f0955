import { Failure } from "../../native/errors/failure.ts";
import { rehearse } from "../../native/filters/programs.ts";
import type { Slice } from "../slices/model.ts";
import { hasMode } from "../slices/path-uses.ts";

const trial = "table inet slicegate_trial { chain trial { meta mark set symhash mod 2; }; }";
/** What nft says of an expression that the kernel lacks. */
const unsupported = /not supported|No such file or directory/i;

/** Knows whether the kernel has the hash that `balance` needs. One rule with it would get the whole table refused. */
export class FlowHashes {
  private found: boolean | undefined;

  /** True until the kernel has said otherwise. */
  get areAvailable(): boolean {
    return this.found !== false;
  }

  /** Asks the kernel when a slice first balances. After a no, each audit asks again, as the module may have been loaded. */
  async probe(slices: readonly Slice[], isAudit: boolean): Promise<void> {
    const isDue = this.found === undefined || (!this.found && isAudit);
    if (!isDue || !slices.some((slice) => hasMode(slice, "balance"))) return;
    try {
      await rehearse(trial);
      this.found = true;
    } catch (error) {
      if (!(error instanceof Failure)) throw error;
      if (unsupported.test(error.message)) this.found = false;
    }
  }
}
