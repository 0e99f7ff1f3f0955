// Times in this folder are on the history's own timeline, which never steps. timeline.ts turns them into dates.
import type { Event, Outage } from "../status/types.ts";

export const minuteMs = 60_000;
export const hourMs = 60 * minuteMs;
export const dayMs = 24 * hourMs;

export const historyLimits = {
  seriesMs: dayMs,
  outagesMs: 30 * dayMs,
  /** WANs and gateways that have series, with those that were removed in the last day. */
  subjects: 400,
  outages: 5000,
  events: 500,
  runs: 1000,
  /** Of the gateways that one WAN's outage names. */
  namedGateways: 10,
  textLength: 500,
  /** In one answer. */
  answeredOutages: 1000,
  /** In one answer: its series times their steps. */
  answeredSteps: 20_000,
} as const;

/** A WAN or a gateway. */
export type Subject = Pick<Outage, "object" | "name" | "namespace" | "slice" | "peer">;

export function wanSubject(device: string, name: string = device): Subject {
  return { object: `Interface/${device}`, name };
}

export function gatewaySubject({ name, namespace, slice, peer }: Omit<Subject, "object">): Subject {
  return { object: `WorkerSliceGateway/${name}`, name, namespace, slice, peer };
}

export function isWan({ object }: Subject): boolean {
  return object.startsWith("Interface/");
}

/** A device's IPv6 shares the device's series, and has outages of its own. */
export function subjectKey({ object, namespace = "" }: Subject, isIpv6: boolean = false): string {
  return `${object} ${namespace}${isIpv6 ? " ipv6" : ""}`;
}

/** In the order in which they are stored. */
export const figureNames = ["rttMs", "trafficRttMs", "lossPercent", "dropPercent", "sentKbps", "receivedKbps"] as const;
export type Figures = Partial<Record<(typeof figureNames)[number], number>>;

export const faultKinds = ["down", "path", "poor"] as const;
export type FaultKind = (typeof faultKinds)[number];

/** From the mildest. Traffic that had no way at all is counted apart, as a time. */
export const harms = ["unaffected", "moved", "degraded"] as const;
export type Harm = (typeof harms)[number];

/** Faults of one kind of one subject follow each other on a track. */
export function trackOf(kind: FaultKind, subject: Subject, isIpv6: boolean = false): string {
  return `${kind} ${subjectKey(subject, isIpv6)}`;
}

/** Something that is wrong just now. */
export interface Fault {
  track: string;
  kind: FaultKind;
  subject: Subject;
  cause: string;
  harm: Harm;
  movedTo?: string;
  /** Some traffic has no way at all. */
  isLosing?: boolean;
  /** When it began and when it last showed, if that is not now. */
  sinceMs?: number;
  untilMs?: number;
  /** It was over by the time that it was noticed. */
  isPast?: boolean;
  /** It is an outage only if it lasts this long. */
  leastMs?: number;
  /** Lists of tracks. It is part of other outages if each list has one at the same time. */
  explainedBy: string[][];
  /** How much sooner than this fault its effects may be noticed. */
  leadMs?: number;
}

/** An outage, as it is stored. It does not change while the outage merely goes on. */
export interface Entry {
  id: string;
  track: string;
  kind: FaultKind;
  subject: Subject;
  cause: string;
  startMs: number;
  endMs?: number;
  failures: number;
  harm: Harm;
  movedTo?: string;
  /** Not counting the time from `losingSinceMs` on. */
  lostMs: number;
  losingSinceMs?: number;
  gateways: string[];
  gatewayCount: number;
  before?: Outage["before"];
}

export function lostMsOf({ lostMs, losingSinceMs }: Entry, nowMs: number): number {
  return lostMs + Math.max(0, nowMs - (losingSinceMs ?? nowMs));
}

export type KeptEvent = Omit<Event, "id" | "time"> & { atMs: number };
