import type { ProblemCode } from "../../native/errors/problem.ts";
import { NoAnswer } from "../api/no-answer.ts";
import { identityProblems } from "../ipsec/identities.ts";
import type { DoctorContext } from "./context.ts";
import { findingsOf, fromProblem, type Finding } from "./finding.ts";

const { ok, warning, error } = findingsOf("daemon");

/** Checks that the daemon answers and is ready. */
export function checkDaemon({ status, statusFailure, runsHere, flags }: DoctorContext): Finding[] {
  const role = status?.ha ? ` It is ${status.ha.role === "active" ? "the active gateway" : "the standby"}.` : "";
  if (status?.ready) return [ok(`It is ready${status.cluster ? `, as cluster ${status.cluster}` : ""}.${role}`)];
  if (status?.ha?.role === "standby" && status.ha.reason)
    return [error(`It is the standby, and is not ready: ${status.ha.reason}.`, "Mend the problems below.")];
  if (status)
    return [error("It runs, but has not applied its inputs.", "Mend the errors below; it goes on by itself.")];
  const remedy = "Give the daemon's --listen address as --url, and its --token-file.";
  if (!(statusFailure instanceof NoAnswer)) return [error(statusFailure?.message ?? "", remedy)];
  const { origin, reason } = statusFailure;
  if (runsHere) return [error(`One runs here, but does not answer at ${origin}: ${reason}.`, remedy)];
  if (flags.url !== undefined) return [error(`None answers at ${origin}: ${reason}.`, remedy)];
  // Only a warning, so that a host can be checked before the first start.
  return [warning("None runs here.", 'Start "slicegate run". If it has ended by itself, its last lines say why.')];
}

/** Problem codes that other checks report in more detail. */
const covered: ProblemCode[] = [
  "wan-offline",
  "gateway-down",
  "ipsec-down",
  "certificate-expiring",
  "certificate-unfit",
  "conntrack-full",
  "rule-foreign",
];

/** The problems that no other check covers: the daemon's or, if it does not answer, those found in the inputs. */
export function otherProblems({ status, site, inputs }: DoctorContext): Finding[] {
  const ofSite = site && [...site.problems, ...identityProblems(site.ipsec.tunnels)];
  const problems = status?.problems ?? ofSite ?? inputs?.problems ?? [];
  return problems.filter(({ code }) => !covered.includes(code)).map(fromProblem);
}
