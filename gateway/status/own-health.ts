// Chooses what of the status the peers of a slice may know. Nothing is told unless this file names it. Messages never
// are, as they quote names and addresses of other slices and other peers.
import type { NumberedWan } from "../../cnf/model.ts";
import { whyUnusable } from "../../cnf/routing/wans.ts";
import { distinct } from "../../native/collections/diff.ts";
import { interfaceSubject, type Problem, type ProblemCode, type Subject } from "../../native/errors/problem.ts";
import type { Network } from "../../native/net/network.ts";
import { rankedMetrics } from "../paths/uplinks.ts";
import { healthLimits, plainText, type ToldProblem, type ToldWan } from "../peers/health-topic.ts";
import type { Site } from "../site/site.ts";
import type { Slice } from "../slices/model.ts";
import type { WanStatus } from "./types.ts";

/** These concern the whole host, whatever their object. */
const hostCodes = new Set<ProblemCode>([
  "api-refused",
  "api-unreachable",
  "cluster-mismatch",
  "cluster-unregistered",
  "conntrack-full",
  "descriptors-exhausted",
  "forwarding-refused",
  "ha-failed",
  "ha-mismatch",
  "ha-no-standby",
  "ha-split",
  "inputs-awaited",
  "kernel-contested",
  "kernel-refused",
  "no-wan",
  "operator-running",
  "policy-without-wan",
  "rule-foreign",
  "state-unusable",
  "wan-degraded",
]);

/** These are told if their object is a WAN. */
const wanCodes = new Set<ProblemCode>([
  "device-missing",
  "download-unshaped",
  "next-hop-missing",
  "target-unresolved",
  "tracking-next-hop",
  "tracking-slow",
  "wan-drained",
  "wan-flapping",
  "wan-near-budget",
  "wan-offline",
  "wan-over-budget",
  "wan-unprobed",
]);

/** These are told if their object is the settings file. Its other problems may be about another slice's entries. */
const settingsCodes = new Set<ProblemCode>([
  "file-unreadable",
  "file-unsettled",
  "key-unknown",
  "syntax-invalid",
  "value-invalid",
]);

/**
 * The peer sees the first five for itself. To tell of failed calls would cause more calls, and the last one would say that
 * there is another slice.
 */
const untoldCodes = new Set<ProblemCode>([
  "gateway-down",
  "gateway-over-budget",
  "gateway-pending",
  "path-poor",
  "peer-refuses",
  "peer-channel-failed",
  "attachment-conflict",
]);

function toldName({ name }: NumberedWan): string {
  return plainText(name.slice(0, healthLimits.nameLength));
}

/** `statuses` must be in the order of `wans`. A status' own reason names probe targets, so a plainer one is told. */
export function toldWans(wans: readonly NumberedWan[], statuses: readonly WanStatus[], network: Network): ToldWan[] {
  const told = wans.map((wan, index): ToldWan => {
    const { state = "offline", active = false, drained, usage } = statuses[index] ?? {};
    const place = rankedMetrics(wans.filter(({ enabled, family }) => enabled && family === wan.family)).indexOf(
      wan.metric,
    );
    return {
      name: toldName(wan),
      state,
      reason: state === "offline" ? (whyUnusable(wan, network) ?? "it fails its probes") : undefined,
      active,
      metered: wan.metered,
      backup: place > 0,
      drained: drained ? true : undefined,
      overBudget: usage?.budget?.state === "over" ? true : undefined,
      place: wan.enabled && wan.family === 4 ? place : undefined,
    };
  });
  // Two long names may be the same once they are cut.
  return distinct(told, ({ name }) => name);
}

/**
 * Returns the kinds of problem that the slice's peers are told, errors first. All of them read one record, so a gateway's
 * problems are told only if it is the slice's only one. `settingsFile` is the subject of that file's problems.
 */
export function toldProblems(
  problems: readonly Problem[],
  slice: Slice,
  { multiWan, gateways }: Site,
  settingsFile: Subject | undefined,
): ToldProblem[] {
  const ofSlice = gateways.filter((gateway) => gateway.slice === slice.name);
  const subjects = [slice.subject, ofSlice.length === 1 ? ofSlice[0]?.subject : undefined];
  const isOwn = ({ code, object, namespace = "" }: Problem): boolean =>
    (settingsCodes.has(code) && object === settingsFile?.object) ||
    subjects.some((subject) => subject?.object === object && (subject.namespace ?? "") === namespace);
  const kinds = new Map<string, ToldProblem>();
  for (const problem of problems) {
    const { code, severity, object } = problem;
    const wan = wanCodes.has(code)
      ? multiWan.wans.find(({ device }) => interfaceSubject(device).object === object)
      : undefined;
    if (untoldCodes.has(code) || !(wan ?? (hostCodes.has(code) || isOwn(problem)))) continue;
    const key = `${severity} ${code} ${wan?.name ?? ""}`;
    const count = Math.min(healthLimits.count, (kinds.get(key)?.count ?? 0) + 1);
    kinds.set(key, { code, severity, wan: wan && toldName(wan), count });
  }
  // A fixed order, or the record would change with the order of the status. "error" sorts before "warning".
  const keys = [...kinds.keys()].sort().slice(0, healthLimits.problems);
  return keys.flatMap((key) => kinds.get(key) ?? []);
}
