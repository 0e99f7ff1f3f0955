import type { Mwan3File } from "../../cnf/uci/mwan3.ts";
import type { Outcome } from "../../native/errors/problem.ts";
import { defaultClaim, spareBits, type Claim } from "../../native/net/claim.ts";
import { problemAt } from "../../native/parsing/origin.ts";
import type { Settings } from "./settings.ts";

/**
 * Returns the claim from the settings' `kernel` section. If that sets no `wanMarkMask`, the mwan3 file's `mmx_mask` is
 * used, unless it overlaps the other masks, which is a problem.
 */
export function resolveClaim(
  { kernel }: Pick<Settings, "kernel">,
  fromFile?: Mwan3File["markMask"],
): Required<Outcome<Claim>> {
  const taken = kernel.sliceMarkMask | (kernel.policyMarkMask ?? 0);
  const offered = kernel.wanMarkMask === undefined ? fromFile : undefined;
  const clashes = offered !== undefined && (offered.mask & taken) !== 0;
  const wanMarkMask = kernel.wanMarkMask ?? (offered && !clashes ? offered.mask : defaultClaim.wanMarkMask);
  const message = `expected no bit of 0x${(taken >>> 0).toString(16)}, so 0x3F00 is used. Change it, or kernel.sliceMarkMask in the settings.`;
  return {
    value: { ...kernel, wanMarkMask, policyMarkMask: kernel.policyMarkMask ?? spareBits(wanMarkMask | taken) },
    problems: clashes ? [problemAt("value-invalid", offered.origin, ["mmx_mask"], message)] : [],
  };
}
