import { distinct } from "../../native/collections/diff.ts";
import { hasErrors } from "../../native/errors/problem.ts";
import type { Status } from "../status/types.ts";
import { counted, describeProblems, joinSections } from "./output.ts";
import { statusTables, type Earlier } from "./status-tables.ts";
import { paint, paragraph, type Look } from "./terminal.ts";

function headline({ cluster, ready, implicitUplink, wans, gateways, problems }: Status, look: Look): string {
  const share = (all: readonly { state: string }[], noun: string, good: string): string[] => {
    const wanted = all.filter(({ state }) => state !== "disabled");
    const count = wanted.filter(({ state }) => state === good).length;
    const text = `${count} of ${counted(wanted.length, noun)} ${good}`;
    return wanted.length === 0 ? [] : [paint(text, count === wanted.length ? "good" : "doubtful", look)];
  };
  const problemTone = problems.length === 0 ? "good" : hasErrors(problems) ? "bad" : "doubtful";
  const parts = [
    paint(ready ? "ready" : "not ready", ready ? "good" : "bad", look),
    ...(implicitUplink ? [paint(`no WAN (tunnels use ${implicitUplink})`, undefined, look)] : []),
    ...share(wans, "WAN", "online"),
    ...share(gateways, "gateway", "up"),
    paint(problems.length === 0 ? "no problems" : counted(problems.length, "problem"), problemTone, look),
  ];
  return `${paint(cluster ? `Cluster ${cluster}` : "slicegate", "strong", look)}: ${parts.join(", ")}`;
}

/** A path that is down while another works is no problem, and its reason would be told nowhere else. */
function sparePathsDown({ gateways }: Status, look: Look): string {
  return gateways
    .filter(({ state }) => state === "degraded")
    .flatMap(({ name, paths }) =>
      paths.flatMap(({ id, state, reason }) =>
        state === "down" && reason ? paragraph("", `Path ${id} of ${name} is down: ${reason}.`, look) : [],
      ),
    )
    .join("\n");
}

function fallbacks({ gateways }: Status, look: Look): string {
  return gateways
    .flatMap(({ name, paths }) =>
      distinct(paths.flatMap(({ fallback }) => fallback ?? [])).map((reason) =>
        paragraph("", `${name} runs on stock OpenVPN: ${reason}.`, look),
      ),
    )
    .join("\n");
}

/** What is wrong comes first, as a short terminal cuts off the end. */
export function statusText(status: Status, look: Look, earlier?: Earlier): string {
  return joinSections([
    headline(status, look),
    describeProblems(status.problems, look),
    sparePathsDown(status, look),
    fallbacks(status, look),
    ...statusTables(status, look, earlier),
  ]);
}
