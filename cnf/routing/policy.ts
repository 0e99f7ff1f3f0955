// Which WANs a policy uses, given their health.
import { distinct } from "../../native/collections/diff.ts";
import { families, type Family } from "../../native/net/address.ts";
import type { Claim } from "../../native/net/claim.ts";
import { policyChainName, type Chain } from "../../native/nftables/ruleset.ts";
import { hasMark, isFamily, nft, setMark, type Nft } from "../../native/nftables/syntax.ts";
import type { LinkHealth, Member, MultiWan, NumberedWan, Policy } from "../model.ts";
import { placementMark, verdictMark, wanMark } from "./numbers.ts";

export type WanHealth = (wan: NumberedWan) => LinkHealth;

/** The members that may carry traffic, best first. */
function rankMembers(multiWan: MultiWan, policy: Policy, family: Family, health: WanHealth): Member[] {
  const usable = policy.members.filter(
    ({ wan }) => wan.family === family && health(wan).usable && !health(wan).isOverBudget,
  );
  const online = usable.filter(({ wan }) => health(wan).online);
  const fit = online.filter(({ wan }) => !health(wan).faultBy(policy.thresholds));
  // A WAN that flaps is better than none.
  const held = usable.filter(({ wan }) => health(wan).isHeld);
  // Failed probes may be the targets' fault. That doubt keeps a link in use where nothing else is left: under the
  // default policy, for a sole uplink, and for a next hop that nobody chose as a target and that has never answered.
  // So does a fault beyond the next hop, which no probe has shown.
  const isSole = multiWan.wans.filter((wan) => wan.enabled && wan.family === family).length === 1;
  // A peer's state is never in doubt.
  const doubted = usable
    .filter(({ wan }) => !wan.peer)
    .filter(
      ({ wan }) =>
        policy.isDefault ||
        isSole ||
        (wan.tracking.implicit && !health(wan).everAnswered) ||
        health(wan).faultBeyond !== undefined,
    );
  // A drained WAN that works comes after all others that do, and before any that may not.
  const undrained = (members: Member[]): Member[] => members.filter(({ wan }) => !health(wan).isDrained);
  const tiers = [undrained(fit), undrained(online), fit, online, undrained(held), held, undrained(doubted), doubted];
  return (tiers.find((members) => members.length > 0) ?? []).toSorted((one, other) => one.metric - other.metric);
}

/** The members that share new connections. */
export function activeMembers(multiWan: MultiWan, policy: Policy, family: Family, health: WanHealth): Member[] {
  const ranked = rankMembers(multiWan, policy, family, health);
  return ranked.filter(({ metric }) => metric === ranked[0]?.metric);
}

/** The WANs that this host's own traffic may take, best first. */
export function rankWans(multiWan: MultiWan, family: Family, health: WanHealth): NumberedWan[] {
  return rankMembers(multiWan, multiWan.defaultPolicy, family, health).map(({ wan }) => wan);
}

/**
 * The WANs that tunnels may take, best first. A budget has no say, as tunnels stay up past it. But they do not leave a
 * drained WAN for WANs that are all past their budgets.
 */
export function rankTunnelWans(multiWan: MultiWan, health: WanHealth): NumberedWan[] {
  const mayDrain = rankWans(multiWan, 4, health).some((wan) => !health(wan).isDrained);
  return rankWans(multiWan, 4, (wan) => {
    const own = health(wan);
    return { ...own, isOverBudget: false, isDrained: mayDrain && own.isDrained };
  });
}

/** The WANs that some policy sends new connections to. */
export function activeWans(multiWan: MultiWan, health: WanHealth): NumberedWan[] {
  const policies = multiWan.policiesInUse;
  return distinct(
    families
      .flatMap((family) =>
        policies
          .filter(({ isDefault }) => !isDefault || !multiWan.familiesCaughtWhole.includes(family))
          .flatMap((policy) => activeMembers(multiWan, policy, family, health)),
      )
      .map(({ wan }) => wan),
  );
}

export function chainNameOf({ members, lastResort, thresholds, failbackNumber, isDefault }: Policy): Nft {
  const placed = members.map(({ wan, metric, weight }) => [wan.number, wan.family, metric, weight]);
  return policyChainName([placed, lastResort, thresholds, failbackNumber, isDefault]);
}

function familyRules(active: readonly Member[], policy: Policy, family: Family, claim: Claim): Nft[] {
  const place = ({ wan }: Member): Nft =>
    nft`${setMark("ct", placementMark(claim, wan.number, policy.failbackNumber))} return`;
  // A sticky rule comes here with its source's last WAN, which stands only while the policy still uses it.
  const kept =
    active.length > 1
      ? active.map((member) => nft`${hasMark("ct", wanMark(claim, member.wan.number))} ${place(member)}`)
      : [];
  // Each WAN draws its share of what those before it left.
  const drawn = active.map((member, index) => {
    const remaining = active.slice(index).reduce((sum, { weight }) => sum + weight, 0);
    const draw = member.weight < remaining ? nft`numgen random mod ${remaining} < ${member.weight}` : nft``;
    return nft`${isFamily(family)} ${draw} ${place(member)}`;
  });
  return [...kept, ...drawn];
}

export function planPolicies(multiWan: MultiWan, claim: Claim, health: WanHealth): Chain[] {
  const chains = multiWan.policiesInUse.map((policy) => {
    // The default policy has no say in a family with no WAN, which is left to the main table.
    const routed = families.filter((family) => !policy.isDefault || multiWan.wans.some((wan) => wan.family === family));
    const rules = routed.flatMap((family) => {
      const active = activeMembers(multiWan, policy, family, health);
      return active.length > 0
        ? familyRules(active, policy, family, claim)
        : nft`${isFamily(family)} ${setMark("ct", verdictMark(claim, policy.lastResort))}`;
    });
    return { name: chainNameOf(policy), rules };
  });
  return distinct(chains, ({ name }) => name.toString());
}
