import * as z from "zod";
import type { Outcome } from "../../native/errors/problem.ts";
import { decode } from "../../native/parsing/decode.ts";
import * as field from "../../native/parsing/fields.ts";
import { dayMs, hourMs, minuteMs } from "../history/model.ts";
import type { HistoryQuery, Moment } from "../history/report.ts";
import type { Parameter } from "./route.ts";

const points = { usual: 360, most: 2000 } as const;
const mostObjects = 100;
const unitsMs: Partial<Record<string, number>> = { s: 1000, m: minuteMs, min: minuteMs, h: hourMs, d: dayMs };
const longestAgoMs = 3650 * dayMs;

/** A time with no zone is in UTC. */
function parseMoment(text: string): Moment | undefined {
  const [, count, unit = ""] = /^(\d+(?:\.\d+)?) ?([a-z]+)$/i.exec(text) ?? [];
  const agoMs = Math.round(Number(count) * (unitsMs[unit.toLowerCase()] ?? NaN));
  if (agoMs <= longestAgoMs) return { agoMs };
  // An unescaped + in a URL arrives as a space.
  const pattern = /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d(?::\d\d(?:\.\d+)?)?)(Z|[+ -]\d\d:\d\d)?)?$/;
  const [, date = "", time = "00:00", zone = "Z"] = pattern.exec(text.toUpperCase()) ?? [];
  const wallMs = Date.parse(`${date}T${time}${zone.replace(" ", "+")}`);
  // Date.parse takes 30 February for a day in March.
  return !Number.isNaN(wallMs) && new Date(date).toISOString().startsWith(date) ? { wallMs } : undefined;
}

function isInOrder({ since, until }: Pick<HistoryQuery, "since" | "until">): boolean {
  const nowMs = Date.now();
  const resolve = (moment: Moment): number => ("agoMs" in moment ? nowMs - moment.agoMs : moment.wallMs);
  return !since || !until || resolve(since) <= resolve(until);
}

const moment = field.parsedText("an age such as 90m, 12h or 7d, or a time such as 2026-03-01T22:00Z", parseMoment);

const objects = field.parsedText(
  `up to ${mostObjects} names of WANs, gateways or peers, with commas between`,
  (text) => {
    const names = text.split(",").map((name) => name.trim().toLowerCase());
    return names.length <= mostObjects && names.every(Boolean) ? names : undefined;
  },
);

const schema = z
  .object({
    since: moment.optional(),
    until: moment.optional(),
    object: objects.optional(),
    points: field.wholeNumber(0, points.most).default(points.usual),
  })
  .refine(isInOrder, { path: ["until"], error: "a time that is not before since" });

/** Validates the query of /v1/history, or the flags of the same names. */
export function parseHistoryQuery(query: Record<string, unknown>): Outcome<HistoryQuery> {
  const joined = Array.isArray(query.object) ? { object: query.object.join() } : {};
  return decode(schema, { ...query, ...joined }, { object: "", locate: () => "" }, "refuse");
}

const described: Record<keyof HistoryQuery, Omit<Parameter, "name" | "in">> = {
  since: { description: "An age such as `12h`, or a time in ISO 8601.", schema: { type: "string", default: "30d" } },
  until: { description: "Likewise. By default now.", schema: { type: "string" } },
  object: {
    description: "Objects, or names of WANs, gateways or peers, with commas between. By default all.",
    schema: { type: "string" },
  },
  points: {
    description: `The most steps in a series, up to ${points.most}. With 0 there are no series.`,
    schema: { type: "integer", default: points.usual },
  },
};

export const historyParameters = Object.entries(described).map(([name, rest]): Parameter => ({
  name,
  in: "query",
  ...rest,
}));
