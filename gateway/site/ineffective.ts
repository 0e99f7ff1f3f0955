// Finds rules, routes and `allowInput` entries that are valid but can never have an effect.
import { filteredDevices, type InputPolicy } from "../../cnf/firewall/compose.ts";
import type { FilterRule, NatRule, UserFirewall } from "../../cnf/firewall/model.ts";
import { admitsAny } from "../../cnf/firewall/slice-rules.ts";
import type { RoutingIntent } from "../../cnf/intent.ts";
import { isCatchAll } from "../../cnf/match/evaluate.ts";
import { protocolNumbers, type Match } from "../../cnf/match/match.ts";
import { matchesOnlyWithin, mayMatchWithin } from "../../cnf/match/terms.ts";
import type { MultiWan } from "../../cnf/model.ts";
import type { Roles } from "../../cnf/roles.ts";
import type { UsersRouting } from "../../cnf/sdewan/routes.ts";
import { distinct } from "../../native/collections/diff.ts";
import { problem, type Problem } from "../../native/errors/problem.ts";
import {
  contains,
  everything,
  families,
  prefixFrom,
  without,
  type Family,
  type Prefix,
} from "../../native/net/address.ts";
import { problemAt, type Origin } from "../../native/parsing/origin.ts";
import type { Slice } from "../slices/model.ts";

/** The slice that holds all of the match's destinations. */
function sliceOfDestinations(
  { destinations = [], destinationSet }: Match,
  slices: readonly Slice[],
): Slice | undefined {
  const set = destinationSet?.prefixes ?? [];
  return slices.find(
    ({ closedRanges }) =>
      destinations.some((clause) => matchesOnlyWithin(clause, closedRanges)) ||
      (set.length > 0 && set.every((prefix) => closedRanges.some((range) => contains(range, prefix)))),
  );
}

/** Returns the slices with this cluster's part removed from their closed ranges. */
function peersParts(slices: readonly Slice[]): Slice[] {
  return slices.map((slice) => ({
    ...slice,
    closedRanges: slice.closedRanges.flatMap((range) => without(range, slice.localSubnet ? [slice.localSubnet] : [])),
  }));
}

/** The slice whose peers have all of the match's sources. */
function sliceOfSources({ sources = [] }: Match, slices: readonly Slice[]): Slice | undefined {
  return peersParts(slices).find(({ closedRanges }) =>
    sources.some((clause) => matchesOnlyWithin(clause, closedRanges)),
  );
}

function sliceOf(match: Match, slices: readonly Slice[]): Slice | undefined {
  return sliceOfDestinations(match, slices) ?? sliceOfSources(match, slices);
}

function familiesOf({ family, sources = [], destinations = [] }: Match): Family[] {
  return families.filter(
    (one) =>
      one === (family ?? one) &&
      [...sources, ...destinations].every((clause) => mayMatchWithin(clause, everything(one))),
  );
}

const mixedFamilies = "its family and its addresses do not agree, so it matches nothing. Give it those of one family.";

function report(origin: Origin | undefined, reason: string | undefined): Problem[] {
  return origin && reason ? [problemAt("rule-ineffective", origin, [], reason)] : [];
}

/**
 * Reports WAN policy rules that match only a slice's traffic, mix families, or come after a rule that matches
 * everything.
 */
export function ineffectivePolicyRules(
  { rules }: MultiWan,
  intent: RoutingIntent,
  slices: readonly Slice[],
): Problem[] {
  const origins = new Map(intent.rules.map((rule) => [rule.name, rule]));
  const caught = new Map<Family, string>();
  return rules.flatMap(({ name, match }) => {
    const slice = sliceOf(match, slices);
    const own = familiesOf(match);
    const [family] = own;
    const earlier = family && own.every((one) => caught.has(one)) ? caught.get(family) : undefined;
    for (const one of own) if (!caught.has(one) && isCatchAll(match, one)) caught.set(one, name);
    const reason = [
      slice &&
        `it can only match traffic of slice ${slice.name}, which takes its tunnels and no policy. Remove it; the WANs' metrics choose a tunnel's WAN.`,
      !family && mixedFamilies,
      earlier && `the rule ${earlier} comes first and matches everything. Put this one before it, or narrow that one.`,
    ].find(Boolean);
    const written = origins.get(name);
    return reason && written ? problemAt("rule-ineffective", written.origin, written.path, reason) : [];
  });
}

function whyNatIneffective({ match, address, type }: NatRule, slices: readonly Slice[]): string | undefined {
  const target = type === "dnat" && address ? prefixFrom(address) : undefined;
  const entered = target && slices.find(({ closedRanges }) => closedRanges.some((range) => contains(range, target)));
  const isFromInside = entered?.attachment !== undefined && admitsAny(match.from, [entered.attachment]);
  if (entered && !isFromInside)
    return `it forwards into slice ${entered.name}, which nothing can open. Remove it, or give the app an address on a LAN.`;
  // A port forward may match this host's own address in the slice, so for DNAT only the peers' parts count.
  const slice = sliceOf(match, type === "dnat" ? peersParts(slices) : slices);
  return (
    slice &&
    `it can only match traffic of slice ${slice.name}, which NAT never changes. Remove it, or use slices.${slice.name}.expose.`
  );
}

/**
 * Returns why a forwarding rule has no effect, if so. `isExcepted` says that a later rule refuses traffic, so an
 * accepting rule may be an exception to that one.
 */
function whyFilterIneffective(
  { match, verdict }: FilterRule,
  isExcepted: boolean,
  { attachments }: Roles,
  slices: readonly Slice[],
  hasExposed: boolean,
): string | undefined {
  if (familiesOf(match).length === 0) return mixedFamilies;
  const isToAttachments =
    match.to !== undefined && match.to.length > 0 && match.to.every((name) => attachments.includes(name));
  const isFromOutside = !match.orFromTunnel && match.from !== undefined && !admitsAny(match.from, attachments);
  const entered = sliceOfDestinations(match, slices);
  const fromPeers = sliceOfSources(match, slices);
  if (fromPeers && match.from && !match.orFromTunnel)
    return `its sources are peers in slice ${fromPeers.name}, and their tunnels are in no such zone. Set src to "*".`;
  if (fromPeers && !hasExposed && !admitsAny(match.to, attachments) && match.to !== undefined)
    return `its sources are peers in slice ${fromPeers.name}, which reach nothing in that dest. Set dest to "*".`;
  if (verdict !== "accept" || !(isToAttachments || entered || fromPeers)) return undefined;
  if (isFromOutside) return "it leads into a slice, which no rule can open. Remove it.";
  // Do not report a rule that names no slice address: most zones accept their own traffic, whatever devices they hold.
  return isExcepted || !(entered ?? fromPeers)
    ? undefined
    : "it accepts only a slice's traffic, which is open anyway. Remove it, or add a rule after it that refuses the rest.";
}

/** The same for a rule that lacks `src` or `dest`, and so is about this host itself. Peers can only ping this host. */
function whyOwnRuleIneffective({ match }: FilterRule, isInput: boolean, slices: readonly Slice[]): string | undefined {
  if (familiesOf(match).length === 0) return mixedFamilies;
  if (isInput && match.protocols?.every((number) => number === protocolNumbers.icmp)) return undefined;
  const slice = sliceOfSources(match, slices) ?? (isInput ? sliceOfDestinations(match, peersParts(slices)) : undefined);
  return (
    slice &&
    `without both src and dest it is about this host's own traffic, and not that of the peers in slice ${slice.name}. Set both to "*".`
  );
}

/** Reports filter and NAT rules that have no effect, mostly because of how slices are isolated. */
export function ineffectiveFirewallRules(
  user: UserFirewall,
  roles: Roles,
  slices: readonly Slice[],
  hasExposed: boolean,
): Problem[] {
  const forward = [...user.forward, ...user.forwardPolicies];
  const lastRefusal = forward.findLastIndex(({ verdict }) => verdict !== "accept");
  const problems = [
    ...forward.flatMap((rule, index) =>
      report(rule.origin, whyFilterIneffective(rule, index < lastRefusal, roles, slices, hasExposed)),
    ),
    ...user.input.flatMap((rule) => report(rule.origin, whyOwnRuleIneffective(rule, true, slices))),
    ...user.output.flatMap((rule) => report(rule.origin, whyOwnRuleIneffective(rule, false, slices))),
    ...[...user.destinationNat, ...user.sourceNat].flatMap((rule) =>
      report(rule.origin, whyNatIneffective(rule, slices)),
    ),
  ];
  // One resource may have become several rules.
  return distinct(problems, (one) => JSON.stringify(one));
}

/** Reports users' routes and routing rules that lead into a slice, whose own routing comes first. */
export function ineffectiveRoutes({ routes, rules }: UsersRouting, slices: readonly Slice[]): Problem[] {
  const check = (origin: Origin, destination: Prefix | undefined): Problem[] => {
    const slice = slices.find(({ closedRanges }) =>
      closedRanges.some((range) => destination && contains(range, destination)),
    );
    return report(
      origin,
      slice &&
        `it leads into slice ${slice.name}, which has its own routes. Remove it, or set slices.${slice.name}.via.`,
    );
  };
  return [
    ...routes.flatMap(({ origin, destination }) => check(origin, destination)),
    ...rules.flatMap(({ origin, to, inverted }) => check(origin, inverted ? undefined : to)),
  ];
}

/** Reports `allowInput` entries that open nothing. */
export function ineffectiveOpenings(policy: InputPolicy, roles: Roles, { inputPolicies }: UserFirewall): Problem[] {
  const isFiltered = filteredDevices(roles).length > 0 || inputPolicies.some(({ verdict }) => verdict !== "accept");
  const hasInside = roles.lans.length + roles.attachments.length > 0;
  return policy.open.flatMap(({ protocol, port }, index) => {
    const isOwn = (own: number): boolean => protocol === "tcp" && port === own;
    const reason = [
      isOwn(policy.restPort) &&
        "it is the REST port, which no WAN may reach. Remove it, and use a port-forward or SSH.",
      isOwn(policy.healthPort) &&
        !hasInside &&
        "it is the health port, which no WAN may reach, and there is no LAN. Remove it.",
      !isOwn(policy.healthPort) &&
        !isFiltered &&
        "no WAN is annotated, so input is not filtered and every port is open. Remove it, or close the others with a FirewallZone.",
    ].find(Boolean);
    return reason
      ? problem("rule-ineffective", { object: "Site" }, `allowInput[${index}]: port ${port}: ${reason}`)
      : [];
  });
}
