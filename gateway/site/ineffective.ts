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
import { incremental } from "../../native/collections/incremental.ts";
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

/** A slice's closed ranges, or some of them. */
type SliceRanges = Pick<Slice, "name" | "attachment" | "closedRanges">;

interface Ranges {
  whole: SliceRanges[];
  /** Without this cluster's part. */
  peers: SliceRanges[];
}

const withoutPart = incremental(
  (part: Prefix | undefined, ranges: readonly Prefix[]): Prefix[] =>
    ranges.flatMap((range) => without(range, part ? [part] : [])),
  (part) => part,
);

function rangesOf(slices: readonly Slice[]): Ranges {
  return {
    whole: slices.map(({ name, attachment, closedRanges }) => ({ name, attachment, closedRanges })),
    peers: slices.map(({ name, attachment, closedRanges, localSubnet }) => ({
      name,
      attachment,
      closedRanges: withoutPart(localSubnet, closedRanges),
    })),
  };
}

/** The slice that holds all of the match's destinations. */
function sliceOfDestinations(
  { destinations = [], destinationSet }: Match,
  slices: readonly SliceRanges[],
): SliceRanges | undefined {
  const set = destinationSet?.prefixes ?? [];
  return slices.find(
    ({ closedRanges }) =>
      destinations.some((clause) => matchesOnlyWithin(clause, closedRanges)) ||
      (set.length > 0 && set.every((prefix) => closedRanges.some((range) => contains(range, prefix)))),
  );
}

/** The slice whose peers have all of the match's sources. */
function sliceOfSources({ sources = [] }: Match, { peers }: Ranges): SliceRanges | undefined {
  return peers.find(({ closedRanges }) => sources.some((clause) => matchesOnlyWithin(clause, closedRanges)));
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

/** What can be said of a policy rule without looking at the others. */
const judgeRule = incremental(
  (_name: string, match: Match, ranges: Ranges): { slice?: SliceRanges; own: Family[]; catches: Family[] } => {
    const own = familiesOf(match);
    const slice = sliceOfDestinations(match, ranges.whole) ?? sliceOfSources(match, ranges);
    return { slice, own, catches: own.filter((family) => isCatchAll(match, family)) };
  },
  (name) => name,
);

const judgeRules = incremental(({ rules }: MultiWan, intent: RoutingIntent, ranges: Ranges): Problem[] => {
  const origins = new Map(intent.rules.map((rule) => [rule.name, rule]));
  const caught = new Map<Family, string>();
  return rules.flatMap(({ name, match }) => {
    const { slice, own, catches } = judgeRule(name, match, ranges);
    const [family] = own;
    const earlier = family && own.every((one) => caught.has(one)) ? caught.get(family) : undefined;
    for (const one of catches) if (!caught.has(one)) caught.set(one, name);
    if (!slice && family && !earlier) return [];
    const reason = [
      slice &&
        `it can only match traffic of slice ${slice.name}, which takes its tunnels and no policy. Remove it; the WANs' metrics choose a tunnel's WAN.`,
      !family && mixedFamilies,
      earlier && `the rule ${earlier} comes first and matches everything. Put this one before it, or narrow that one.`,
    ].find(Boolean);
    const written = origins.get(name);
    return reason && written ? problemAt("rule-ineffective", written.origin, written.path, reason) : [];
  });
});

/**
 * Reports WAN policy rules that match only a slice's traffic, mix families, or come after a rule that matches
 * everything.
 */
export function ineffectivePolicyRules(multiWan: MultiWan, intent: RoutingIntent, slices: readonly Slice[]): Problem[] {
  return judgeRules(multiWan, intent, rangesOf(slices));
}

function whyNatIneffective({ match, address, type }: NatRule, slices: Ranges): string | undefined {
  const target = type === "dnat" && address ? prefixFrom(address) : undefined;
  const entered =
    target && slices.whole.find(({ closedRanges }) => closedRanges.some((range) => contains(range, target)));
  const isFromInside = entered?.attachment !== undefined && admitsAny(match.from, [entered.attachment]);
  if (entered && !isFromInside)
    return `it forwards into slice ${entered.name}, which nothing can open. Remove it, or give the app an address on a LAN.`;
  // A port forward may match this host's own address in the slice, so for DNAT only the peers' parts count.
  const slice =
    sliceOfDestinations(match, type === "dnat" ? slices.peers : slices.whole) ?? sliceOfSources(match, slices);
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
  slices: Ranges,
  hasExposed: boolean,
): string | undefined {
  if (familiesOf(match).length === 0) return mixedFamilies;
  const isToAttachments =
    match.to !== undefined && match.to.length > 0 && match.to.every((name) => attachments.includes(name));
  const isFromOutside = !match.orFromTunnel && match.from !== undefined && !admitsAny(match.from, attachments);
  const entered = sliceOfDestinations(match, slices.whole);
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
function whyOwnRuleIneffective({ match }: FilterRule, isInput: boolean, slices: Ranges): string | undefined {
  if (familiesOf(match).length === 0) return mixedFamilies;
  if (isInput && match.protocols?.every((number) => number === protocolNumbers.icmp)) return undefined;
  const slice = sliceOfSources(match, slices) ?? (isInput ? sliceOfDestinations(match, slices.peers) : undefined);
  return (
    slice &&
    `without both src and dest it is about this host's own traffic, and not that of the peers in slice ${slice.name}. Set both to "*".`
  );
}

const judgeFirewall = incremental(
  (user: UserFirewall, roles: Roles, slices: Ranges, hasExposed: boolean): Problem[] => {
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
  },
);

/** Reports filter and NAT rules that have no effect, mostly because of how slices are isolated. */
export function ineffectiveFirewallRules(
  user: UserFirewall,
  roles: Roles,
  slices: readonly Slice[],
  hasExposed: boolean,
): Problem[] {
  return judgeFirewall(user, roles, rangesOf(slices), hasExposed);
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
