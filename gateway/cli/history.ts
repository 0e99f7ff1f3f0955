import { Failure } from "../../native/errors/failure.ts";
import { parseHistoryQuery } from "../api/history-query.ts";
import type { History } from "../status/types.ts";
import { fetchJson } from "./client.ts";
import type { ClientFlags } from "./flags.ts";
import { historySections } from "./history-text.ts";
import { report } from "./output.ts";
import { stdoutStyle } from "./terminal.ts";
import { UsageError } from "./usage-error.ts";

interface HistoryFlags extends ClientFlags {
  since?: string;
  until?: string;
  object?: string[];
  points?: string;
}

/** The rows of a table of one object's figures. */
const textPoints = "25";

/** `slicegate history`. */
export async function history(flags: HistoryFlags): Promise<number> {
  const { since, until, object, json, points = object && !json ? textPoints : undefined } = flags;
  const given = Object.entries({ since, until, object: object?.join(), points });
  const query = Object.fromEntries(given.filter((entry): entry is [string, string] => entry[1] !== undefined));
  const { value, problems } = parseHistoryQuery(query);
  if (!value) throw new UsageError(problems.map(({ message }) => `--${message}`).join("\n"));
  const answer = await fetchJson<History>(`/v1/history?${new URLSearchParams(query).toString()}`, "outages", flags);
  const isUnknown = [...answer.series, ...answer.events, ...answer.outages].every((one) => one.object === "Daemon");
  if (object && value.points > 0 && isUnknown && object.join().toLowerCase() !== "daemon")
    throw new Failure(
      `The history has no WAN, gateway or peer named ${object.join(" or ")}. Without --object it lists all.`,
    );
  return report(answer, json, () => historySections(answer, object !== undefined, stdoutStyle()));
}
