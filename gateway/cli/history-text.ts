import { describeDuration } from "../history/wording.ts";
import type { History, Outage, Series } from "../status/types.ts";
import { counted, milliseconds, rate, table, type Cell } from "./output.ts";
import { paint, paragraph, type TextStyle, type Tone } from "./terminal.ts";

const mostShown = { outages: 50, events: 20, tables: 4 } as const;

const tones: Record<Outage["traffic"], Tone | undefined> = {
  unaffected: undefined,
  moved: "doubtful",
  degraded: "doubtful",
  lost: "bad",
  unknown: "doubtful",
};

function clockTime(time: string | number): string {
  return new Date(time).toISOString().slice(0, 19).replace("T", " ");
}

function percent(value: number | undefined): string {
  return value === undefined ? "" : `${value.toFixed(1)} %`;
}

function measuredRate(kbps: number | undefined): string {
  return kbps === undefined ? "" : rate(Math.round(Number(kbps.toPrecision(3)))) || "0";
}

const columns = [
  ["PROBE RTT", "rttMs", milliseconds],
  ["TRAFFIC RTT", "trafficRttMs", milliseconds],
  ["LOSS", "lossPercent", percent],
  ["DROPPED", "dropPercent", percent],
  ["SENT", "sentKbps", measuredRate],
  ["RECEIVED", "receivedKbps", measuredRate],
] as const;
const heads = columns.map(([head]) => head);

/** Outages, events and series all call an object by this. Only a WAN's device has a `name`. */
function titleOf({ object, name }: { object: string; name?: string }): string {
  const [, kind, own = ""] = /^(Interface|WorkerSliceGateway|Ipsec\w+)\/(.+)/.exec(object) ?? [];
  if (kind === undefined) return name ?? object;
  if (kind.startsWith("Ipsec")) return `IPsec tunnel ${name ?? own}`;
  if (kind === "WorkerSliceGateway") return `gateway ${own}`;
  return name === undefined ? `device ${own}` : `WAN ${name}`;
}

function describeOutage(outage: Outage, style: TextStyle): string {
  const { kind, start, durationMs, ongoing, failures, cause, effect, before, traffic } = outage;
  const state = { down: "down", path: "short of a path", poor: "poor", stopped: "not running" }[kind];
  const length = `${describeDuration(durationMs)}${ongoing ? ", and still is" : ""}`;
  // Between its failures it worked.
  const title = `${titleOf(outage)} was ${state} ${failures > 1 ? `${failures} times in` : "for"} ${length}`;
  const figures = before && [
    `round trip ${milliseconds(before.rttMs)}`,
    ...(before.lossPercent === undefined ? [] : [`loss ${percent(before.lossPercent)}`]),
    ...(before.sentKbps === undefined ? [] : [`sent ${measuredRate(before.sentKbps)}`]),
    ...(before.receivedKbps === undefined ? [] : [`received ${measuredRate(before.receivedKbps)}`]),
  ];
  return [
    `${clockTime(start)}  ${paint(title, tones[traffic], style)}`,
    paragraph("  cause:  ", cause, style),
    paragraph("  effect: ", effect, style),
    ...(figures ? [paragraph("  before: ", figures.join(", "), style)] : []),
  ].join("\n");
}

function outageSections({ outages, omittedOutages, since, until, recordedSince }: History, style: TextStyle): string[] {
  const total = outages.length + omittedOutages;
  const ongoing = outages.filter((outage) => outage.ongoing).length;
  const shown = outages.filter((outage, index) => outage.ongoing || index >= outages.length - mostShown.outages);
  const isBeforeRecords = Date.parse(until) < Date.parse(recordedSince);
  const from =
    Date.parse(since) < Date.parse(recordedSince)
      ? `${clockTime(recordedSince)}, when the history begins,`
      : clockTime(since);
  const count = `${total === 0 ? "No outage" : counted(total, "outage")}${ongoing > 0 ? `, ${ongoing} ongoing,` : ""}`;
  const headline = isBeforeRecords
    ? `Nothing is known of that time. The history begins at ${clockTime(recordedSince)} UTC.`
    : `${count} from ${from} to ${clockTime(until)} UTC.`;
  const hidden =
    total > shown.length ? ` The latest ${shown.length} follow; --since, --until and --object choose others.` : "";
  return [paragraph("", headline + hidden, style), shown.map((outage) => describeOutage(outage, style)).join("\n")];
}

function eventLines({ events }: History, style: TextStyle): string {
  const lines = events
    .slice(-mostShown.events)
    .map((event) => paragraph(`${clockTime(event.time)}  `, `${titleOf(event)}: ${event.message}`, style));
  const more = events.length > lines.length ? `, the latest ${lines.length} of ${events.length}` : "";
  return lines.length > 0 ? [`Other events${more}:`, ...lines].join("\n") : "";
}

function summaryRow(series: Series): Cell[] {
  const cells = columns.map(([, name, format]) => {
    const values = series[name].filter((value) => value !== null);
    if (values.length === 0) return "";
    const [mean, most] = [values.reduce((sum, value) => sum + value) / values.length, Math.max(...values)].map(format);
    return mean === most ? mean : `${mean ?? ""} (${most ?? ""})`;
  });
  return [titleOf(series), ...cells];
}

function stepTable(series: Series, { seriesStart, stepMs }: History, style: TextStyle): string {
  const rows = series.rttMs.map((_, step): Cell[] => [
    clockTime(Date.parse(seriesStart) + step * stepMs),
    ...columns.map(([, name, format]) => format(series[name][step] ?? undefined)),
  ]);
  return `${paint(titleOf(series), "strong", style)}\n${table(["FROM", ...heads], rows, style)}`;
}

/** The history as text. With `isDetailed` and few series, each has a table of its steps. */
export function historySections(history: History, isDetailed: boolean, style: TextStyle): string[] {
  const series = history.series.filter(({ rttMs }) => rttMs.length > 0);
  const caption = `Means since ${clockTime(history.seriesStart)}, and in brackets the highest over ${describeDuration(history.stepMs)}:`;
  const figures =
    isDetailed && series.length <= mostShown.tables
      ? series.map((one) => stepTable(one, history, style))
      : [`${paragraph("", caption, style)}\n${table(["OBJECT", ...heads], series.map(summaryRow), style)}`];
  return [...outageSections(history, style), eventLines(history, style), ...(series.length > 0 ? figures : [])];
}
