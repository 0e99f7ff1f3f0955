import { parseExplainQuery } from "../api/explain-query.ts";
import type { Explanation } from "../status/types.ts";
import { fetchJson } from "./client.ts";
import type { ClientFlags } from "./flags.ts";
import { report } from "./output.ts";
import { UsageError } from "./usage-error.ts";

const keys = ["source", "destination", "protocol", "port", "sourcePort", "dscp", "interface"] as const;

export async function explain(flags: ClientFlags & Partial<Record<(typeof keys)[number], string>>): Promise<number> {
  const query = keys.flatMap((key) => (flags[key] === undefined ? [] : [[key, flags[key]]]));
  const { value, problems } = parseExplainQuery(Object.fromEntries(query));
  if (!value)
    throw new UsageError(
      problems.map(({ message }) => `--${message.replace(/^sourcePort/, "source-port")}`).join("\n"),
    );
  const answer = await fetchJson<Explanation>(`/v1/explain?${new URLSearchParams(query).toString()}`, "outcome", flags);
  return report(answer, flags.json, () => [
    answer.steps.map((step, index) => `${index + 1}. ${step.replace(/\p{Cc}/gu, " ")}`).join("\n"),
  ]);
}
