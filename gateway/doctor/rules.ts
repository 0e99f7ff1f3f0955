import { distinct } from "../../native/collections/diff.ts";
import { problem, type Problem } from "../../native/errors/problem.ts";
import { addressAt, hostOf } from "../../native/net/address.ts";
import { groupPriority, pathGroupMarks, rulePriority, type Claim } from "../../native/net/claim.ts";
import { matchesMark } from "../../native/net/foreign-rule.ts";
import { prefixesOf } from "../../native/net/network.ts";
import { listForeignRules, listForeignRulesTo } from "../../native/netlink/foreign-rules.ts";
import { lookUpRoute } from "../../native/netlink/route-lookup.ts";
import { listOwnRules } from "../../native/netlink/rules.ts";
import { takenMarkProblems, type MarkUse } from "../site/marks.ts";
import type { Site } from "../site/site.ts";
import { sliceMark, sliceTable } from "../slices/numbers.ts";
import { kernelOf, siteOf, type Kernel, type DoctorContext } from "./context.ts";
import { findingsOf, fromProblem, listed, type Finding } from "./finding.ts";

/** The marks that the kernel routes by now, whatever the inputs and the state directory say. */
function usesInKernel({ socket }: Kernel, claim: Claim): MarkUse[] {
  const kinds = new Map<number, MarkUse["kind"]>([
    [rulePriority(claim, "wanByMark"), "WANs"],
    [rulePriority(claim, "sliceByMark"), "slices"],
    [rulePriority(claim, "ipsecAnswers"), "IPsec peers"],
    ...pathGroupMarks(claim).map((mark) => [groupPriority(claim, "pathEnd", mark), "tunnels"] as const),
  ]);
  return listOwnRules(socket, claim.routeProtocol).flatMap(({ priority, family, mark }) => {
    const kind = kinds.get(priority);
    return kind && mark ? { kind, families: [family], mark } : [];
  });
}

/**
 * Asks the kernel where each slice's packets for each peer go. An earlier rule may lead to a table that covers only
 * that subnet, as Tailscale's does with accepted routes. Probes use other addresses, so the paths would stay up.
 */
function divertedSlices({ socket, network }: Kernel, { claim, paths }: Site): Problem[] {
  return distinct(paths, ({ gatewayKey }) => gatewayKey).flatMap(({ slice, pairing: { local, remote } }) => {
    if (!slice.attachment) return [];
    const own = prefixesOf(network.devices.get(slice.attachment), 4).map(hostOf);
    // The kernel refuses to forward from an address of this host.
    const source = [1, 2].map((offset) => addressAt(local.subnet, offset)).find((one) => !own.includes(one));
    const { value: mark } = sliceMark(claim, slice);
    const destination = addressAt(remote.subnet, 1);
    const answer = lookUpRoute(socket, network, { source, destination, from: slice.attachment, mark });
    if (answer.type !== "unicast" || answer.table === undefined || answer.table === sliceTable(claim, slice)) return [];
    const rules = listForeignRulesTo(socket, claim, answer.table).filter((rule) => matchesMark(rule, mark));
    return rules.map(({ priority, text }) => {
      const message = `Another program's IPv4 routing rule "${priority}: ${text}" comes before slicegate's, and its table has a route for ${remote.subnet} of slice ${slice.name}, so that traffic is dropped. Remove that route, give the rule a later priority, or lower kernel.firstRulePriority.`;
      return problem("rule-foreign", { object: `Rule/ipv4/${priority}` }, message, "error");
    });
  });
}

function describeMoves(site: Site | undefined): string {
  const hex = (value: number): string => `0x${value.toString(16)}`;
  const moves = [...(site?.claim.movedMarks ?? [])].map(([usual, moved]) => `${hex(usual)} is now ${hex(moved)}`);
  return moves.length > 0 ? ` Packet marks have moved to avoid such rules: ${listed(moves)}.` : "";
}

function problemsHere(context: DoctorContext): Problem[] {
  const kernel = kernelOf(context);
  const inKernel = context.runsHere || !context.site ? usesInKernel(kernel, context.claim) : [];
  // The daemon's rules were not found where expected, so we lack its `kernel` settings. Its rules would be mistaken for
  // another program's.
  if (inKernel.length === 0 && context.status) return [];
  const uses = inKernel.length > 0 ? inKernel : siteOf(context).markUses;
  const rules = listForeignRules(kernel.socket, context.claim, context.store.host.value.claim);
  const diverted = context.site && inKernel.length > 0 ? divertedSlices(kernel, context.site) : [];
  return distinct([...takenMarkProblems(rules, uses), ...diverted], ({ object }) => object);
}

/**
 * Finds other programs' routing rules that take our packets. It joins the daemon's problems with a fresh look at the
 * kernel: only the daemon knows its servers' marks, and a foreign table may only just have got its routes.
 */
export function checkRules(context: DoctorContext): Finding[] {
  const reported = context.status?.problems.filter(({ code }) => code === "rule-foreign") ?? [];
  const isRemote = context.status !== undefined && !context.runsHere;
  const found = isRemote
    ? []
    : problemsHere(context).filter(({ object }) => !reported.some((one) => one.object === object));
  const findings = distinct([...reported, ...found], ({ message }) => message).map((one): Finding => ({
    ...fromProblem(one),
    check: "rules",
  }));
  return findings.length > 0
    ? findings
    : [
        findingsOf("rules").ok(
          `No other program's routing rule takes the gateway's packets.${describeMoves(context.site)}`,
        ),
      ];
}
