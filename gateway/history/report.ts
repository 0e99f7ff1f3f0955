import { setImmediate as yieldToEvents } from "node:timers/promises";
import type { History, Outage, Series } from "../status/types.ts";
import { historyLimits, isWan, lostMsOf, minuteMs, type Entry, type Figures, type Subject } from "./model.ts";
import type { Recorder } from "./recorder.ts";
import { fineStepMs, meanOf, piecesOf, type Piece, type SubjectSeries } from "./series.ts";
import { wallMsOf, type Run } from "./timeline.ts";
import { describeEffect } from "./wording.ts";

/** A Unix time, or a time before now. */
export type Moment = { wallMs: number } | { agoMs: number };

export interface HistoryQuery {
  since?: Moment;
  until?: Moment;
  /** Objects, or names of WANs, devices, gateways or peers, in lower case. */
  object?: string[];
  /** The most steps that a series may have. With 0 there are no series. */
  points: number;
}

const stopCauses: Record<Run["ending"], string> = {
  stopped: "the daemon was stopped",
  vanished: "the daemon was killed, or its host lost power, up to 3 minutes after this time",
  stalled: "the daemon was frozen, or had no processor",
};
/** A run that crashes sooner than this is part of one outage with the gaps around it. */
const shortRunMs = minuteMs;

function dateOf(wallMs: number): string {
  return new Date(wallMs).toISOString();
}

function endOf({ start, durationMs }: Outage): number {
  return Date.parse(start) + durationMs;
}

function outageOf(entry: Entry, runs: readonly Run[], nowMs: number): Outage {
  const { subject, kind, startMs, endMs, cause, failures, harm, gateways, gatewayCount, before } = entry;
  const startWallMs = wallMsOf(runs, startMs);
  const lostMs = lostMsOf(entry, nowMs);
  return {
    object: subject.object,
    name: subject.name,
    namespace: subject.namespace,
    slice: subject.slice,
    peer: subject.peer,
    kind,
    start: dateOf(startWallMs),
    durationMs: Math.max(0, wallMsOf(runs, endMs ?? nowMs) - startWallMs),
    ongoing: endMs === undefined,
    cause,
    failures,
    traffic: lostMs > 0 ? "lost" : harm,
    effect: describeEffect(entry, lostMs),
    lostMs,
    gateways,
    gatewayCount,
    before,
  };
}

/** The gaps between the runs. */
function stopsIn(runs: readonly Run[]): Outage[] {
  const stops: Outage[] = [];
  runs.forEach(({ startMs, endMs, epochMs, ending }, index) => {
    const next = runs[index + 1];
    if (!next) return;
    const [fromMs, toMs] = [Math.round(epochMs + endMs), Math.round(next.epochMs + next.startMs)];
    const previous = ending === "vanished" && endMs - startMs < shortRunMs ? stops.at(-1) : undefined;
    if (previous) {
      previous.durationMs = toMs - Date.parse(previous.start);
      previous.failures++;
      return;
    }
    stops.push({
      object: "Daemon",
      name: "slicegate",
      kind: "stopped",
      start: dateOf(fromMs),
      durationMs: Math.max(0, toMs - fromMs),
      ongoing: false,
      cause: `${stopCauses[ending]}${toMs > fromMs ? "" : "; the clock was wrong, so it is not known for how long"}`,
      failures: 1,
      traffic: "unknown",
      effect: "nothing was measured, and this daemon made no failover",
      lostMs: 0,
      gateways: [],
      gatewayCount: 0,
    });
  });
  return stops;
}

function isChosen(
  { object, name, peer }: Pick<Subject, "object"> & Partial<Subject>,
  chosen: HistoryQuery["object"],
): boolean {
  const names = [object, object.slice(object.indexOf("/") + 1), name, peer];
  return !chosen || names.some((one) => one !== undefined && chosen.includes(one.toLowerCase()));
}

/** The newest that fit an answer, and the ongoing ones before any other. Oldest first. */
function withinLimit(outages: readonly Outage[]): Outage[] {
  const byStart = (one: Outage, other: Outage): number => Date.parse(one.start) - Date.parse(other.start);
  return outages
    .toSorted((one, other) => Number(one.ongoing) - Number(other.ongoing) || byStart(one, other))
    .slice(-historyLimits.answeredOutages)
    .sort(byStart);
}

/** Equal steps over a range of Unix time, each with the slots that it covers. Time between runs has none. */
function stepsOver(runs: readonly Run[], fromMs: number, toMs: number, points: number, nowMs: number): Steps {
  // Steps begin on multiples of their length, which may take one more.
  const leastMs = Math.max(1, toMs - fromMs) / Math.max(1, points - 1);
  const inUnitsOf = (unitMs: number): Steps => {
    const stepMs = Math.ceil(leastMs / unitMs) * unitMs;
    const startMs = points > 1 ? Math.floor(fromMs / stepMs) * stepMs : fromMs;
    const count = points > 0 && toMs > fromMs ? Math.ceil((toMs - startMs) / stepMs) : 0;
    const steps = Array.from({ length: count }, (_, index) =>
      runs.flatMap(({ startMs: runStartMs, endMs, epochMs }) => {
        const beginMs = startMs + index * stepMs - epochMs;
        const until = Math.min(endMs, beginMs + stepMs, toMs - epochMs);
        return piecesOf(Math.max(runStartMs, beginMs), until, stepMs < minuteMs ? nowMs : undefined);
      }),
    );
    return { startMs, stepMs, steps };
  };
  // Where only minutes are kept, as before a restart, shorter steps would repeat each minute's figures.
  const fine = leastMs < minuteMs ? inUnitsOf(fineStepMs) : undefined;
  return fine?.steps.flat().every(({ ring }) => ring === "fine") ? fine : inUnitsOf(minuteMs);
}

interface Steps {
  startMs: number;
  stepMs: number;
  steps: Piece[][];
}

function seriesOf(series: SubjectSeries, { steps }: Steps): Series {
  const values = (name: keyof Figures): (number | null)[] =>
    steps.map((pieces) => meanOf(series, name, pieces) ?? null);
  return {
    ...series.subject,
    kind: isWan(series.subject) ? "wan" : "gateway",
    rttMs: values("rttMs"),
    trafficRttMs: values("trafficRttMs"),
    lossPercent: values("lossPercent"),
    dropPercent: values("dropPercent"),
    sentKbps: values("sentKbps"),
    receivedKbps: values("receivedKbps"),
  };
}

/** Answers a query. It yields between series, so that a large site's answer holds up no probe. */
export async function reportHistory(recorder: Recorder, query: HistoryQuery): Promise<History> {
  const nowMs = recorder.advance();
  const runs = recorder.timeline.dated();
  const nowWallMs = wallMsOf(runs, nowMs);
  const resolve = (moment: Moment): number => ("agoMs" in moment ? nowWallMs - moment.agoMs : moment.wallMs);
  const oldestMs = nowWallMs - historyLimits.outagesMs;
  const sinceMs = query.since ? resolve(query.since) : oldestMs;
  const untilMs = query.until ? resolve(query.until) : nowWallMs;
  const recordedSinceMs = Math.max(oldestMs, wallMsOf(runs, recorder.timeline.startMs));
  const isInRange = (fromMs: number, toMs: number): boolean => toMs >= Math.max(sinceMs, oldestMs) && fromMs <= untilMs;

  const chosen = query.object;
  const series = recorder.series.all.filter(({ subject }) => isChosen(subject, chosen));
  const gateways = series.flatMap(({ subject }) => (isWan(subject) ? [] : subject.name));
  // A WAN's outage names only some of its gateways. If it had more, it may have had the chosen one.
  const hasChosenGateway = ({ gateways: named, gatewayCount }: Entry): boolean =>
    gateways.some((name) => named.includes(name) || gatewayCount > named.length);
  const entries = recorder.outages
    .entries(nowMs)
    .filter((one) => isChosen(one.subject, chosen) || hasChosenGateway(one));
  const inRange = [...entries.map((entry) => outageOf(entry, runs, nowMs)), ...stopsIn(runs)].filter((outage) =>
    isInRange(Date.parse(outage.start), endOf(outage)),
  );
  const outages = withinLimit(inRange);
  const names = new Map(recorder.series.all.map(({ subject }) => [subject.object, subject.name]));
  const events = recorder.events.flatMap(({ atMs, ...event }) => {
    const wallMs = wallMsOf(runs, atMs);
    const isWanted = isChosen(event, chosen) || series.some(({ subject }) => subject.object === event.object);
    return isWanted && isInRange(wallMs, wallMs)
      ? { time: dateOf(wallMs), ...event, name: names.get(event.object) }
      : [];
  });

  const points = Math.min(query.points, Math.floor(historyLimits.answeredSteps / Math.max(1, series.length)));
  const fromMs = Math.max(sinceMs, recordedSinceMs, nowWallMs - historyLimits.seriesMs);
  const recentRuns = runs.filter(({ epochMs, endMs }) => epochMs + endMs >= fromMs);
  const steps = stepsOver(recentRuns, fromMs, Math.min(untilMs, nowWallMs), points, nowMs);
  const answered: Series[] = [];
  for (const one of points > 0 ? series : []) {
    await yieldToEvents();
    answered.push(seriesOf(one, steps));
  }
  return {
    time: dateOf(nowWallMs),
    since: dateOf(sinceMs),
    until: dateOf(untilMs),
    recordedSince: dateOf(recordedSinceMs),
    outages,
    omittedOutages: inRange.length - outages.length,
    events,
    seriesStart: dateOf(steps.startMs),
    stepMs: steps.stepMs,
    series: answered,
  };
}
