import { randomBytes } from "node:crypto";
import { harms, historyLimits, isWan, lostMsOf, minuteMs, type Entry, type Fault, type Harm } from "./model.ts";

/** A failure within this long of the last recovery belongs to the same outage. */
export const quietMs = { first: minuteMs, flapping: 5 * minuteMs } as const;
/** How long after its cause an effect may end. None is longer than `quietMs`, after which the cause is closed. */
const tailMs = { down: 30_000, path: minuteMs, poor: minuteMs } as const;

function worse(one: Harm, other: Harm): Harm {
  return harms.indexOf(other) > harms.indexOf(one) ? other : one;
}

/** An outage that is open: it goes on, or it ended so recently that it may flap again. */
export class Incident {
  readonly entry: Entry;
  /** It has lasted long enough to be an outage. */
  isConfirmed = false;
  isLogged = false;
  /** The same track had an outage shortly before. */
  isRepeat = false;
  /** As last seen. */
  private fault: Fault;
  /** As when the latest failure began. */
  explainedBy: Fault["explainedBy"];
  private failedMs: number;
  /** Closed incidents that were part of this one. */
  private readonly parts = new Map<string, Entry>();

  constructor(fault: Fault, nowMs: number) {
    const { track, kind, subject, cause, sinceMs = nowMs } = fault;
    const id = randomBytes(6).toString("base64url");
    const start = { startMs: sinceMs, failures: 1, lostMs: 0, gateways: [], gatewayCount: 0 };
    this.entry = { id, track, kind, subject, cause, harm: "unaffected", ...start };
    this.fault = fault;
    this.explainedBy = fault.explainedBy;
    this.failedMs = sinceMs;
  }

  get isFailing(): boolean {
    return this.entry.endMs === undefined;
  }

  /** The fault is there, still or again. */
  fail(fault: Fault, nowMs: number): void {
    const { entry } = this;
    if (!this.isFailing) {
      entry.failures++;
      entry.endMs = undefined;
      this.failedMs = nowMs;
      this.explainedBy = fault.explainedBy;
    }
    this.fault = fault;
    // An outage keeps its first cause, as later ones tell of the attempts to recover. A spell's has its worst figures.
    if (entry.kind === "poor" && fault.sinceMs !== undefined) entry.cause = fault.cause;
    entry.cause = entry.cause.slice(0, historyLimits.textLength);
    entry.harm = worse(entry.harm, fault.harm);
    entry.movedTo ??= fault.movedTo;
    this.setLosing(fault.isLosing ?? false, nowMs);
  }

  recover(nowMs: number): void {
    this.setLosing(false, nowMs);
    this.entry.endMs = Math.max(this.entry.startMs, this.fault.untilMs ?? nowMs);
  }

  hasLasted(nowMs: number): boolean {
    return nowMs - this.entry.startMs >= (this.fault.leastMs ?? 0);
  }

  isOver(nowMs: number): boolean {
    const { endMs = nowMs, failures } = this.entry;
    return nowMs - endMs > (failures > 1 || this.isRepeat ? quietMs.flapping : quietMs.first);
  }

  /** Goes on with an outage that an earlier run left unfinished. */
  continueFrom({ id, startMs, cause, failures, harm, movedTo, lostMs, gateways, gatewayCount, before }: Entry): void {
    const { entry } = this;
    Object.assign(entry, { id, startMs, cause, failures, gateways, gatewayCount, before });
    entry.harm = worse(entry.harm, harm);
    entry.movedTo = movedTo ?? entry.movedTo;
    entry.lostMs += lostMs;
  }

  /** Whether the other began and ended at such times that it may be an effect of this one. */
  spans({ entry: other }: Incident, nowMs: number): boolean {
    const { startMs, endMs = nowMs } = this.entry;
    const { leadMs = 0 } = this.fault;
    // Its paths may outlive a WAN's targets. If they all fail much later, the cause is another.
    const latestStartMs = other.kind === "down" ? this.failedMs + leadMs : Infinity;
    const isInTime = other.startMs >= startMs - leadMs && other.startMs <= latestStartMs;
    return this.isConfirmed && isInTime && (other.endMs ?? nowMs) <= endMs + tailMs[other.kind];
  }

  /** Keeps what a part that is being closed adds to this one. */
  absorb(part: Entry): void {
    const former = this.parts.get(part.track);
    const startMs = Math.min(part.startMs, former?.startMs ?? Infinity);
    const harm = worse(part.harm, former?.harm ?? "unaffected");
    this.parts.set(part.track, { ...part, startMs, harm, lostMs: part.lostMs + (former?.lostMs ?? 0) });
  }

  /** Its entry, with what its closed parts and these open ones add. */
  summary(openParts: readonly Entry[], nowMs: number): Entry {
    const entry = { ...this.entry };
    const gateways = new Set(entry.gateways);
    for (const part of [...this.parts.values(), ...openParts]) {
      if (isWan(entry.subject) && !isWan(part.subject)) gateways.add(part.subject.name);
      if (part.kind !== "poor") entry.startMs = Math.min(entry.startMs, part.startMs);
      if (part.kind !== "poor" || entry.kind === "poor") entry.harm = worse(entry.harm, part.harm);
      // IPv6 without a second WAN says nothing of the traffic that IPv4 has moved.
      if (isWan(part.subject) || lostMsOf(part, nowMs) <= lostMsOf(entry, nowMs)) continue;
      entry.lostMs = part.lostMs;
      entry.losingSinceMs = part.losingSinceMs;
    }
    entry.gateways = [...gateways].slice(0, historyLimits.namedGateways);
    entry.gatewayCount = Math.max(entry.gatewayCount, gateways.size);
    return entry;
  }

  private setLosing(isLosing: boolean, nowMs: number): void {
    const { entry } = this;
    if (isLosing === (entry.losingSinceMs !== undefined)) return;
    entry.lostMs = lostMsOf(entry, nowMs);
    entry.losingSinceMs = isLosing ? nowMs : undefined;
  }
}
