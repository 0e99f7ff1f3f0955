import { problem } from "../../native/errors/problem.ts";
import { limits } from "../../native/parsing/limits.ts";
import { emptyUserFirewall, type UserFirewall } from "../firewall/model.ts";
import { addFilterRules, type FirewallContext } from "./filter-rules.ts";
import { addNatRules } from "./nat-rules.ts";
import { Zones } from "./zones.ts";

export function readFirewall(parts: Omit<FirewallContext, "zones">): UserFirewall {
  const firewall = emptyUserFirewall();
  const context = { ...parts, zones: new Zones(parts.reader, parts.finder, parts.managed) };
  addFilterRules(firewall, context);
  addNatRules(firewall, context);
  for (const key of ["input", "forward", "output", "destinationNat", "sourceNat"] as const) {
    if (firewall[key].length <= limits.rules) continue;
    firewall[key].length = limits.rules;
    const isFilter = key === "input" || key === "forward" || key === "output";
    // A refusal may be among the rules that were cut.
    const where = key === "output" ? { to: parts.managed } : { from: parts.managed, orFromTunnel: true };
    if (isFilter) firewall[key].push({ match: where, verdict: "drop", reason: "there are too many rules" });
    const message = `At most ${limits.rules} ${key} rules are used${isFilter ? ", and what they do not match is dropped" : ""}. Remove some.`;
    parts.reader.problems.push(problem("limit-exceeded", { object: "Firewall" }, message));
  }
  context.zones.addPolicies(firewall);
  return firewall;
}
