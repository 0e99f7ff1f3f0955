// Sums up the rules once, so that a failover need not walk them.
import { distinct } from "../../native/collections/diff.ts";
import { families, familyOf } from "../../native/net/address.ts";
import { isCatchAll } from "../match/evaluate.ts";
import type { AddressClause } from "../match/match.ts";
import type { MultiWan, PolicyRule } from "../model.ts";

type WithoutRules = Omit<MultiWan, "rules" | "families" | "policiesInUse" | "familiesCaughtWhole">;

function hasIpv6(clause: AddressClause): boolean {
  return clause.some(({ address }) => familyOf(address) === 6);
}

function speaksOfIpv6({ match: { family, sources, destinations } }: PolicyRule): boolean {
  return family === 6 || sources?.some(hasIpv6) === true || destinations?.some(hasIpv6) === true;
}

/** Returns the model with these rules, and with the fields that follow from them. */
export function withRules(model: WithoutRules, rules: PolicyRule[]): MultiWan {
  // A kernel may have no IPv6, so that takes a WAN or a rule that speaks of it.
  const hasRules = { 4: rules.length > 0, 6: rules.some(speaksOfIpv6) };
  const targets = distinct([model.defaultPolicy, ...rules.map(({ target }) => target)]);
  return {
    ...model,
    rules,
    families: families.filter((family) => hasRules[family] || model.wans.some((wan) => wan.family === family)),
    policiesInUse: targets.filter((target) => typeof target !== "string"),
    familiesCaughtWhole: families.filter((family) => rules.some(({ match }) => isCatchAll(match, family))),
  };
}
