import type { Chain } from "../../native/nftables/ruleset.ts";
import { isFamily, nft, setMark } from "../../native/nftables/syntax.ts";
import { families, type Family } from "../../native/values/address.ts";
import type { Claim } from "../../native/values/claim.ts";
import type { LinkHealth, NumberedWan } from "../model.ts";
import { unreachableMark, wanMark } from "./numbers.ts";
import { defaultPolicyChain } from "./plan.ts";

export type WanHealth = (wan: NumberedWan) => LinkHealth;

/**
 * The WANs that may carry traffic, best first. When probes fail on all of them, the fault may be the targets', and
 * a link that might work is better than none: so those with carrier stay in use.
 */
export function rankWans(wans: readonly NumberedWan[], family: Family, health: WanHealth): NumberedWan[] {
  const usable = wans.filter((wan) => wan.family === family && health(wan).usable);
  const online = usable.filter((wan) => health(wan).online);
  return (online.length > 0 ? online : usable).toSorted((one, other) => one.metric - other.metric);
}

/** The WANs that share new connections. */
export function activeWans(wans: readonly NumberedWan[], family: Family, health: WanHealth): NumberedWan[] {
  const ranked = rankWans(wans, family, health);
  return ranked.filter(({ metric }) => metric === ranked[0]?.metric);
}

export function planPolicy(wans: readonly NumberedWan[], claim: Claim, health: WanHealth): Chain[] {
  if (wans.length === 0) return [];
  const rules = families
    .filter((family) => wans.some((wan) => wan.family === family))
    .flatMap((family) => {
      const active = activeWans(wans, family, health);
      if (active.length === 0) return nft`${isFamily(family)} ${setMark("ct", unreachableMark(claim))}`;
      // Each WAN draws its share of what those before it left.
      return active.map(({ number, weight }, index) => {
        const remaining = active.slice(index).reduce((sum, wan) => sum + wan.weight, 0);
        const draw = weight < remaining ? nft`numgen random mod ${remaining} < ${weight}` : nft``;
        return nft`${isFamily(family)} ${draw} ${setMark("ct", wanMark(claim, number))} return`;
      });
    });
  return [{ name: defaultPolicyChain, rules }];
}
