import type { ProblemCode } from "../../native/errors/problem.ts";
import { NoAnswer } from "../api/no-answer.ts";
import type { DoctorContext } from "./context.ts";
import { findingsOf, fromProblem, type Finding } from "./finding.ts";

const { ok, warning, error } = findingsOf("daemon");

export function checkDaemon({ status, silence, runsHere, given }: DoctorContext): Finding[] {
  if (status?.ready) return [ok(`It is ready${status.cluster ? `, as cluster ${status.cluster}` : ""}.`)];
  if (status)
    return [error("It runs, but has not applied its inputs.", "Mend the errors below; it goes on by itself.")];
  const remedy = "Give the daemon's --listen address as --url, and its --token-file.";
  if (!(silence instanceof NoAnswer)) return [error(silence?.message ?? "", remedy)];
  const { origin, reason } = silence;
  if (runsHere) return [error(`One runs here, but does not answer at ${origin}: ${reason}.`, remedy)];
  if (given.url !== undefined) return [error(`None answers at ${origin}: ${reason}.`, remedy)];
  // No error, so that a host can be checked before the first start.
  return [warning("None runs here.", 'Start "slicegate run". If it has ended by itself, its last lines say why.')];
}

/** Other checks say more of these. */
const covered: ProblemCode[] = [
  "wan-offline",
  "gateway-down",
  "certificate-expiring",
  "certificate-unfit",
  "conntrack-full",
  "rule-foreign",
];

/** The daemon's or, without it, those in the inputs. */
export function otherProblems({ status, site, inputs }: DoctorContext): Finding[] {
  const problems = status?.problems ?? site?.problems ?? inputs?.problems ?? [];
  return problems.filter(({ code }) => !covered.includes(code)).map(fromProblem);
}
