import { problem, type Problem } from "../../native/errors/problem.ts";
import type { MultiWan, Policy, Verdict } from "../model.ts";

const outcomes: Record<Verdict, string> = {
  unreachable: "is refused",
  blackhole: "is dropped",
  default: "takes the main routing table",
};

/** `why` completes "Policy NAME has no WAN left: …", and `remedy` is a sentence. */
export function policyWithoutWan({ name, lastResort }: Policy, why: string, remedy: string): Problem {
  const message = `Policy ${name} has no WAN left: ${why}. Its traffic ${outcomes[lastResort]}. ${remedy}`;
  return problem("policy-without-wan", { object: `Policy/${name}` }, message);
}

/** The policies in use that have no enabled member, whatever the links' health. A site may have no WAN at all. */
export function memberlessPolicyProblems(multiWan: MultiWan): Problem[] {
  return multiWan.policiesInUse
    .filter(({ members, isDefault }) => members.length === 0 && (!isDefault || multiWan.wans.length > 0))
    .map((policy) =>
      policy.isDefault
        ? policyWithoutWan(policy, "no WAN is enabled", "List one under wans in the settings, or enable one.")
        : policyWithoutWan(
            policy,
            "it has no member that is a known and enabled WAN",
            "Give it such a member, or give its rules another policy.",
          ),
    );
}
