// Joins what the inputs say of multi-WAN routing into one model, with every name resolved.
import { distinct } from "../../native/collections/diff.ts";
import { interfaceSubject, problem, type Problem, type ProblemCode } from "../../native/errors/problem.ts";
import { outermost } from "../../native/net/address.ts";
import type { Allocator } from "../../native/net/allocator.ts";
import type { Claim } from "../../native/net/claim.ts";
import type { DeviceName } from "../../native/net/device-name.ts";
import { limits } from "../../native/parsing/limits.ts";
import { didYouMean } from "../../native/parsing/near-miss.ts";
import { problemAt } from "../../native/parsing/origin.ts";
import type { MemberIntent, PolicyIntent, Reference, RuleIntent } from "../intent.ts";
import { hasPorts, protocolNumbers, type AddressSet, type Match } from "../match/match.ts";
import { verdicts, type Member, type MultiWan, type NumberedWan, type Policy, type PolicyRule } from "../model.ts";
import { withDelegations, type Delegations } from "./delegation.ts";
import { exitsIn } from "./exits.ts";
import { mostFailbackPolicies, mostWans } from "./numbers.ts";
import { memberlessPolicyProblems } from "./policy-problems.ts";
import { resolveWans, wanKey, type WanInputs } from "./wans.ts";
import { withRules } from "./with-rules.ts";

export interface MultiWanInputs extends WanInputs {
  claim: Claim;
  /** For the default policy. */
  failback: boolean;
  formerDelegations: Delegations;
}

const defaultPolicyName = "(by metric)";

/** As in mwan3, members with one WAN and one metric add their weights. */
function joinMembers(members: readonly Member[]): Member[] {
  const joined = new Map<string, Member>();
  for (const member of members) {
    const key = `${member.wan.number} ${member.metric}`;
    joined.set(key, { ...member, weight: Math.min(limits.weight, member.weight + (joined.get(key)?.weight ?? 0)) });
  }
  return [...joined.values()];
}

class Resolver {
  readonly problems: Problem[] = [];
  readonly wans: NumberedWan[];
  readonly exits: NumberedWan[];
  readonly delegations: Delegations;
  private readonly sets = new Map<string, AddressSet>();

  constructor(
    private readonly inputs: MultiWanInputs,
    private readonly allocator: Allocator,
  ) {
    const { wans, delegations } = withDelegations(resolveWans(inputs), inputs.inventory, inputs.formerDelegations);
    this.delegations = delegations;
    const all: Omit<NumberedWan, "number">[] = [...wans, ...exitsIn(inputs.intent)];
    const most = mostWans(inputs.claim);
    const message = `At most ${most} WANs fit, each address family and each peer in a policy counted. This one is not used.`;
    this.problems.push(
      ...all.slice(most).map(({ device }) => problem("limit-exceeded", interfaceSubject(device), message)),
    );
    const numberOf = allocator.assign("wans", most, all.slice(0, most).map(wanKey));
    const numbered = all.slice(0, most).map((wan) => ({ ...wan, number: numberOf(wanKey(wan)) }));
    this.wans = numbered.filter(({ peer }) => !peer);
    this.exits = numbered.filter(({ peer }) => peer);
    for (const [name, prefixes] of inputs.intent.addressSets)
      this.sets.set(name, { name, prefixes: outermost(prefixes) });
  }

  /** The default policy, and then the named ones. */
  policies(): [Policy, ...Policy[]] {
    const { intent, names, claim, failback } = this.inputs;
    const returning = new Set(names.placed.filter((section) => section.failback).map(wanKey));
    const draft = ({ name, lastResort, thresholds, ...rest }: PolicyIntent): Policy & { failback?: boolean } => {
      const members = joinMembers(rest.members.flatMap((member) => this.members(member)));
      return { name, members, lastResort, thresholds, isDefault: false, failback: rest.failback };
    };
    const everyWan = this.wans
      .filter(({ enabled }) => enabled)
      .map((wan) => ({ wan, metric: wan.metric, weight: wan.weight }));
    const standard = {
      name: defaultPolicyName,
      members: everyWan,
      lastResort: "unreachable" as const,
      isDefault: true,
      failback: failback || undefined,
    };
    const named = intent.policies.map(draft);

    const wanting = [standard, ...named].filter(
      (policy) => policy.failback ?? policy.members.some(({ wan }) => returning.has(wanKey(wan))),
    );
    const most = mostFailbackPolicies(claim);
    const granted = wanting.slice(0, most).map(({ name }) => name);
    const message = `At most ${most} policies can have failback. Widen kernel.policyMarkMask, or turn it off for some.`;
    this.problems.push(
      ...wanting.slice(most).map(({ name }) => problem("limit-exceeded", { object: `Policy/${name}` }, message)),
    );
    const numberOf = this.allocator.assign("failback", most, granted);
    const numbered = (policy: Policy): Policy => ({
      ...policy,
      failbackNumber: granted.includes(policy.name) ? numberOf(policy.name) : undefined,
    });
    return [numbered(standard), ...named.map(numbered)];
  }

  rules(policies: readonly Policy[]): PolicyRule[] {
    const all = this.inputs.intent.rules;
    const excess = all[limits.rules];
    if (excess)
      this.report(
        "limit-exceeded",
        excess,
        `at most ${limits.rules} rules are used, and this is the first past that. Join some with an address set.`,
      );
    const targets = new Map<string, PolicyRule["target"]>([
      ...policies.map((policy) => [policy.name, policy] as const),
      ...verdicts.map((verdict) => [verdict, verdict] as const),
    ]);
    const uses = new Map<string, number>();
    const rules: PolicyRule[] = [];
    const stickies: { rule: PolicyRule; key: string; timeoutSeconds: number }[] = [];
    for (const rule of all.slice(0, limits.rules)) {
      const match = this.match(rule);
      const target = targets.get(rule.policy.name);
      const hint = target ? "" : didYouMean(rule.policy.name, [...targets.keys()]);
      if (!target)
        this.report(
          "reference-unknown",
          rule.policy,
          `there is no policy ${rule.policy.name}, so the rule is not used.${hint}`,
        );
      // An unnamed rule is known by what it says, so that it keeps its sticky entries when others move.
      const known = /[[\]]/.test(rule.name) ? JSON.stringify([rule.match, rule.policy.name]) : rule.name;
      // Rules with one key would share a sticky chain, and so the first one's policy and timeout.
      const earlier = uses.get(known) ?? 0;
      uses.set(known, earlier + 1);
      const key = earlier > 0 ? `${known}[${earlier}]` : known;
      if (!match || !target) continue;
      const { name, origin, path, stickySeconds } = rule;
      const resolved = { name, place: origin.locate(path), match, target, sticky: undefined };
      rules.push(resolved);
      if (stickySeconds !== undefined && typeof target !== "string")
        stickies.push({ rule: resolved, key, timeoutSeconds: stickySeconds });
    }
    const numberOf = this.allocator.assign(
      "sticky",
      limits.rules,
      stickies.map(({ key }) => key),
    );
    for (const { rule, key, timeoutSeconds } of stickies) rule.sticky = { timeoutSeconds, number: numberOf(key) };
    return rules;
  }

  private report(code: ProblemCode, { origin, path }: Pick<Reference, "origin" | "path">, message: string): void {
    this.problems.push(problemAt(code, origin, path, message));
  }

  private members(member: MemberIntent): Member[] {
    const { names, inventory } = this.inputs;
    const { metric, weight } = member;
    if (member.peer)
      return this.exits.filter(({ name }) => name === member.name).map((wan) => ({ wan, metric, weight }));
    const places = names.locate(member);
    if (!places)
      this.report(
        "reference-unknown",
        member,
        `there is no interface, network or WAN ${member.name}.${names.hint(member.name)}`,
      );
    return (places ?? []).flatMap(({ device, family }) => {
      if (inventory.listedInside.includes(device))
        this.report("value-invalid", member, `${device} is a LAN or in a slice, so it is no member.`);
      return this.wans
        .filter((wan) => wan.enabled && wan.device === device && wan.family === (family ?? wan.family))
        .map((wan) => ({ wan, metric, weight }));
    });
  }

  private sourceDevices(reference: Reference): DeviceName[] | undefined {
    const { names, inventory } = this.inputs;
    const inside = [...inventory.podDevices.map(({ name }) => name), ...inventory.listedInside];
    const lans = inside.filter((device) => !this.wans.some((wan) => wan.device === device));
    const found = names.locateSource(reference, lans);
    if (found) return found;
    this.report(
      "reference-unknown",
      reference,
      `there is no interface or network ${reference.name}, so the rule is not used.${names.hint(reference.name)}`,
    );
    return undefined;
  }

  private match({ match, origin, portsPath, sourceInterface, addressSet }: RuleIntent): Match | undefined {
    const from = sourceInterface && this.sourceDevices(sourceInterface);
    const destinationSet = addressSet && this.sets.get(addressSet.name);
    if (addressSet && !destinationSet) {
      const hint = didYouMean(addressSet.name, [...this.sets.keys()]);
      this.report(
        "reference-unknown",
        addressSet,
        `there is no set ${addressSet.name}, so the rule is not used. Add it to addressSets in the settings.${hint}`,
      );
    }
    if ((sourceInterface && !from) || (addressSet && !destinationSet)) return undefined;

    let { protocols = [] } = match;
    if ((match.sourcePorts ?? match.destinationPorts) && !(protocols.length > 0 && protocols.every(hasPorts))) {
      // mwan3 drops the ports here, and so sends everything by the rule.
      protocols = protocols.length === 0 ? [protocolNumbers.tcp, protocolNumbers.udp] : protocols.filter(hasPorts);
      const outcome = protocols.length > 0 ? "the rule is used only where they exist" : "the rule is not used";
      this.report(
        "value-invalid",
        { origin, path: portsPath },
        `ports need the protocol tcp or udp. Set it; until then ${outcome}.`,
      );
      if (protocols.length === 0) return undefined;
    }
    // The same object as in the last pass is the quickest to compare.
    const isAsWritten = !from && !destinationSet && protocols.length === (match.protocols?.length ?? 0);
    return isAsWritten ? match : { ...match, protocols, from, destinationSet };
  }
}

export function resolveMultiWan(
  inputs: MultiWanInputs,
  allocator: Allocator,
): { multiWan: MultiWan; delegations: Delegations; problems: Problem[] } {
  const resolver = new Resolver(inputs, allocator);
  const [defaultPolicy, ...policies] = resolver.policies();
  const rules = resolver.rules(policies);
  const { wans, exits } = resolver;
  const multiWan = withRules({ wans, exits, defaultPolicy, policies, bypassTables: inputs.intent.bypassTables }, rules);
  const problems = [...inputs.names.problems, ...resolver.problems, ...memberlessPolicyProblems(multiWan)];
  return {
    multiWan,
    delegations: resolver.delegations,
    // A member that several policies use is one mistake.
    problems: distinct(problems, ({ message }) => message),
  };
}
