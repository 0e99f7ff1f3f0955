import { distinct } from "../../native/collections/diff.ts";
import type { Problem } from "../../native/errors/problem.ts";
import { rulePriority, type Claim } from "../../native/net/claim.ts";
import { listForeignRules } from "../../native/netlink/foreign-rules.ts";
import { listOwnRules } from "../../native/netlink/rules.ts";
import { takenMarkProblems, type MarkUse } from "../site/marks.ts";
import { kernelOf, siteOf, type Kernel, type DoctorContext } from "./context.ts";
import { findingsOf, fromProblem, type Finding } from "./finding.ts";

/** The marks that the kernel routes by now, whatever the inputs and the state directory say. */
function usesInKernel({ socket }: Kernel, claim: Claim): MarkUse[] {
  const kinds = new Map<number, MarkUse["kind"]>([
    [rulePriority(claim, "wanByMark"), "WANs"],
    [rulePriority(claim, "sliceByMark"), "slices"],
    [rulePriority(claim, "pathEnd"), "tunnels"],
  ]);
  return listOwnRules(socket, claim.routeProtocol).flatMap(({ priority, family, mark }) => {
    const kind = kinds.get(priority);
    return kind && mark ? { kind, families: [family], mark } : [];
  });
}

function problemsHere(context: DoctorContext): Problem[] {
  const kernel = kernelOf(context);
  const inKernel = context.runsHere || !context.site ? usesInKernel(kernel, context.claim) : [];
  // Without the daemon's claim, its own rules would pass for another program's.
  if (inKernel.length === 0 && context.status) return [];
  const uses = inKernel.length > 0 ? inKernel : siteOf(context).markUses;
  return takenMarkProblems(listForeignRules(kernel.socket, context.claim, context.store.host.value.claim), uses);
}

/** The daemon knows its servers' marks, which no rule has. The kernel is asked too, as a table may just have filled. */
export function checkRules(context: DoctorContext): Finding[] {
  const told = context.status?.problems.filter(({ code }) => code === "rule-foreign") ?? [];
  const isRemote = context.status !== undefined && !context.runsHere;
  const found = isRemote
    ? []
    : problemsHere(context).filter(({ object }) => !told.some((one) => one.object === object));
  const findings = distinct([...told, ...found], ({ message }) => message).map((one): Finding => ({
    ...fromProblem(one),
    check: "rules",
  }));
  return findings.length > 0
    ? findings
    : [findingsOf("rules").ok("No other program's routing rule takes the gateway's packets.")];
}
