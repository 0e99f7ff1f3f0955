import type { Problem } from "../../native/errors/problem.ts";
import { remedyFor } from "./remedies.ts";

/** In the order of the report. docs/commands.md explains each. */
export const checkNames = [
  "daemon",
  "host",
  "kernel",
  "sysctls",
  "firewall",
  "rules",
  "hub",
  "cluster",
  "clock",
  "certificate",
  "wan",
  "peer",
  "ipsec",
  "mtu",
  "apps",
  "names",
  "problem",
] as const;

export type CheckName = (typeof checkNames)[number];

/** One line of `doctor`, and part of its public JSON. */
export interface Finding {
  check: CheckName;
  /** The WAN, gateway or table that it is about. */
  subject?: string;
  outcome: "ok" | "skipped" | "warning" | "error";
  message: string;
  /** Every warning and error has one. */
  remedy?: string;
  /** Shell commands that carry out the remedy. */
  commands?: string[];
}

type Fault = (message: string, remedy: string, commands?: string[]) => Finding;

export interface Findings {
  ok: (message: string) => Finding;
  skipped: (why: string) => Finding;
  warning: Fault;
  error: Fault;
}

/** Constructors for the findings of one check and subject. */
export function findingsOf(check: CheckName, subject?: string): Findings {
  return {
    ok: (message) => ({ check, subject, outcome: "ok", message }),
    skipped: (message) => ({ check, subject, outcome: "skipped", message }),
    warning: (message, remedy, commands) => ({ check, subject, outcome: "warning", message, remedy, commands }),
    error: (message, remedy, commands) => ({ check, subject, outcome: "error", message, remedy, commands }),
  };
}

export function fromProblem(problem: Problem): Finding {
  const { severity, object, message } = problem;
  const remedy = remedyFor(problem);
  // A message may end with its command, for the status, which shows no remedies.
  const [, finding = message, command] = /^(.+\.) [^.:]+: (slicegate .+)$/.exec(message) ?? [];
  const isRepeated = command !== undefined && remedy.includes(command);
  return findingsOf("problem", object)[severity](isRepeated ? finding : message, remedy);
}

/** Ends a check that cannot be made. The message is a sentence that says why. */
export class Skip extends Error {}

const maxListed = 6;

/** Joins items with commas, and shortens a long list with "and N more". */
export function listed(items: readonly string[]): string {
  const more = items.length - maxListed;
  return more > 1 ? `${items.slice(0, maxListed).join(", ")} and ${more} more` : items.join(", ");
}
