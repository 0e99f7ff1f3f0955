import { listForeignRules } from "../../native/netlink/foreign-rules.ts";
import { listOwnRules } from "../../native/netlink/rules.ts";
import { rulePriority, type Claim } from "../../native/values/claim.ts";
import { distinct } from "../../native/values/diff.ts";
import type { Problem } from "../../native/values/problem.ts";
import { takenMarkProblems, type MarkUse } from "../site/marks.ts";
import { findingsOf, fromProblem, type Finding } from "./finding.ts";
import { kernelOf, siteOf, type Kernel, type Scene } from "./scene.ts";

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

function problemsHere(scene: Scene): Problem[] {
  const kernel = kernelOf(scene);
  const inKernel = scene.runsHere || !scene.site ? usesInKernel(kernel, scene.claim) : [];
  // Without the daemon's claim, its own rules would pass for another program's.
  if (inKernel.length === 0 && scene.status) return [];
  const uses = inKernel.length > 0 ? inKernel : siteOf(scene).markUses;
  return takenMarkProblems(listForeignRules(kernel.socket, scene.claim, scene.store.host.value.claim), uses);
}

/** The daemon knows its servers' marks, which no rule has. The kernel is asked too, as a table may just have filled. */
export function checkRules(scene: Scene): Finding[] {
  const told = scene.status?.problems.filter(({ code }) => code === "rule-foreign") ?? [];
  const isRemote = scene.status !== undefined && !scene.runsHere;
  const found = isRemote ? [] : problemsHere(scene).filter(({ object }) => !told.some((one) => one.object === object));
  const findings = distinct([...told, ...found], ({ message }) => message).map((one): Finding => ({
    ...fromProblem(one),
    check: "rules",
  }));
  return findings.length > 0
    ? findings
    : [findingsOf("rules").ok("No other program's routing rule takes the gateway's packets.")];
}
