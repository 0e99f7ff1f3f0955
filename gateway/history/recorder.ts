import type { ProblemCode } from "../../native/errors/problem.ts";
import type { Event } from "../status/types.ts";
import { Downtime } from "./downtime.ts";
import { IpsecFaults } from "./ipsec-faults.ts";
import { LinkFaults, type LinkSample } from "./link-faults.ts";
import { historyLimits, isWan, minuteMs, trackOf, type Entry, type KeptEvent } from "./model.ts";
import { OutageBook } from "./outage-book.ts";
import { fineStepMs, meanOf, piecesOf, SeriesTable } from "./series.ts";
import { StateFaults, type States } from "./state-faults.ts";
import { Timeline } from "./timeline.ts";
import { describeDuration } from "./wording.ts";

export interface Clock {
  /** Monotonic, and never negative. */
  nowMs(): number;
  wallMs(): number;
}

/** Samples come at most 10 s apart. After a longer pause than this, the process was not running. */
const longestPauseMs = 20_000;
/** The outages tell of these events and problems. */
const outageTypes: readonly Event["type"][] = ["interface", "policy", "gateway", "path", "ipsec", "quality"];
const outageCodes: readonly ProblemCode[] = [
  "wan-offline",
  "wan-flapping",
  "wan-degraded",
  "policy-without-wan",
  "gateway-down",
  "ipsec-down",
];

/** The history in memory. It does no I/O, and has no timer. */
export class Recorder {
  readonly timeline: Timeline;
  readonly series = new SeriesTable();
  readonly outages = new OutageBook({
    figuresBefore: (entry) => this.figuresBefore(entry),
    onSpell: (entry) => this.tellOfSpell(entry),
  });
  /** Oldest first. */
  events: KeptEvent[] = [];
  private readonly stateFaults = new StateFaults();
  private readonly ipsecFaults = new IpsecFaults();
  private readonly linkFaults = new LinkFaults();
  private readonly downtime = new Downtime();
  /** The series are complete up to this time. */
  sampledMs: number;

  constructor(
    private readonly clock: Clock,
    private readonly onSpell: (event: Pick<Event, "severity" | "object" | "message">) => void,
  ) {
    this.sampledMs = Math.floor(clock.nowMs());
    this.timeline = new Timeline(this.sampledMs, clock.wallMs());
  }

  /** Brings the timeline up to the present, and returns that. */
  advance(): number {
    const { timeline, clock } = this;
    const nowMs = Math.floor(clock.nowMs());
    if (nowMs - timeline.current.endMs > longestPauseMs) {
      timeline.resume(timeline.current.endMs, nowMs);
      this.sampledMs = nowMs;
    }
    timeline.advance(nowMs, clock.wallMs());
    return nowMs;
  }

  /** Call this whenever a state may have changed. `detectionMs` is as for `StateFaults.review`. */
  observe(states: States, detectionMs: readonly number[] = []): void {
    const faults = [
      ...this.stateFaults.review(states, detectionMs),
      ...this.ipsecFaults.review(states.ipsec?.tunnels ?? []),
    ];
    this.outages.observe(["down", "path"], faults, this.advance());
    // A fault with a least length is of a link that has not worked yet, and so has lost nothing.
    for (const { track, subject, leastMs } of faults)
      if (!leastMs && track === trackOf("down", subject)) this.downtime.onFailure(subject);
  }

  /** Call this every few seconds, with all WANs and gateways. */
  sample(samples: readonly LinkSample[]): void {
    const nowMs = this.advance();
    const fromMs = this.sampledMs;
    this.sampledMs = nowMs;
    const reviewed = this.linkFaults.review(samples, fromMs, nowMs);
    for (const { sample, lossPercent } of reviewed) {
      if (sample.isSecondFamily) continue;
      this.series.add(sample.subject, { lossPercent, ...sample.figures }, fromMs, nowMs);
      this.downtime.onSample(sample.subject, sample.isDown && lossPercent !== undefined, fromMs, nowMs);
    }
    const faults = reviewed.flatMap(({ fault }) => fault ?? []);
    this.outages.observe(["poor"], faults, nowMs);
    if (Math.floor(nowMs / minuteMs) > Math.floor(fromMs / minuteMs)) this.expire(nowMs);
  }

  /** Keeps the event if it tells what no outage does. */
  note({ type, severity, object, message }: Event): void {
    const isProblem = type === "problem" || type === "problem-cleared";
    if (isProblem ? outageCodes.some((code) => message.startsWith(code)) : outageTypes.includes(type)) return;
    const event = { atMs: this.advance(), type, severity, object, message: message.slice(0, historyLimits.textLength) };
    if (this.events.push(event) > historyLimits.events) this.events.shift();
  }

  expire(nowMs: number): void {
    const { startMs } = this.timeline;
    this.series.expire(nowMs);
    this.downtime.expire(nowMs);
    this.outages.expire(startMs);
    this.events = this.events.filter(({ atMs }) => atMs >= startMs).slice(-historyLimits.events);
  }

  private figuresBefore({ subject, startMs }: Entry): Entry["before"] {
    const series = this.series.find(subject);
    const runStartMs = this.timeline.current.startMs;
    // The slot in which it was noticed has its beginning too, and is used only if the run has no earlier one.
    const slotStartMs = Math.floor(startMs / fineStepMs) * fineStepMs;
    const endMs = slotStartMs - fineStepMs > runStartMs ? slotStartMs : startMs;
    const pieces = this.downtime.without(subject, piecesOf(Math.max(runStartMs, endMs - minuteMs), endMs, startMs));
    if (!series || meanOf(series, "rttMs", pieces) === undefined) return undefined;
    const [rttMs, lossPercent, sentKbps, receivedKbps] = (
      ["rttMs", "lossPercent", "sentKbps", "receivedKbps"] as const
    ).map((name) => meanOf(series, name, pieces));
    return { rttMs, lossPercent, sentKbps, receivedKbps };
  }

  private tellOfSpell({ subject, cause, startMs, endMs }: Entry): void {
    const { object } = subject;
    const who = `${isWan(subject) ? "WAN" : "gateway"} ${subject.name}`;
    if (endMs === undefined) this.onSpell({ severity: "warning", object, message: `${who} is poor: ${cause}` });
    else {
      const length = describeDuration(endMs - Math.max(startMs, this.timeline.current.startMs));
      this.onSpell({ severity: "info", object, message: `${who} is no longer poor, after ${length}: ${cause}` });
    }
  }
}
