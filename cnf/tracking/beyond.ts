import { backOffMs } from "../../native/timers/back-off.ts";
import type { Absence } from "../model.ts";

/** What has been seen of one WAN since the last review. */
export interface Observation {
  /** Something beyond the next hop has answered by it: a path, a peer's ping, or forwarded traffic. */
  isAnswered: boolean;
  /** Packets that tried to begin a connection by it. */
  requests: number;
  /** No probe shows that even the next hop handles IP. */
  isUnverified: boolean;
  /** No path is up on it, and some path is on another WAN. */
  pathsAreElsewhere: boolean;
  /** A path has failed on it, while the same gateway stayed up on another WAN. */
  hasLostPath: boolean;
  /** A peer that once answered pings by this WAN is pinged by it and by another, and has answered by the other. */
  peerAnswersElsewhere: boolean;
}

/** Longer than a stall. */
const unansweredMs = 3000;
const leastRequests = 3;
const leastPeerAnswers = 5;
/** Requests that are further apart have nothing to do with each other. */
const requestGapMs = 10_000;
/** By then a peer whose own WAN or address has died has brought a path back to this WAN. */
const pathSearchMs = 10_000;
/** A next hop that handles IP again must do so for this long. One that answers now and then does not. */
const verifiedMs = 3000;
/** With no traffic on the WAN, its return may show in nothing. So it is tried again, later each time. */
const retryBackOff = { firstDelayMs: 30_000, longestDelayMs: 300_000 } as const;

/** Judges what lies beyond the next hop of a WAN whose probes do not go there. */
export class Beyond {
  /** Why new connections keep off the WAN, while they do. */
  fault: string | undefined;
  absence: Absence | undefined;
  private requests = { count: 0, firstMs: 0, lastMs: -Infinity };
  private peerAnswers = { count: 0, firstMs: 0 };
  private pathLostMs: number | undefined;
  private retries = 0;
  private retryAtMs = 0;
  /** When the next hop was last seen not to handle IP, since the evidence was cleared. */
  private unverifiedMs: number | undefined;

  review(seen: Observation, nowMs: number, flushAfterMs: number): void {
    if (seen.isAnswered || !(seen.isUnverified || seen.pathsAreElsewhere || this.fault)) {
      if (seen.isAnswered) this.retries = 0;
      this.clear();
      return;
    }
    this.note(seen, nowMs);
    if (seen.isUnverified) this.unverifiedMs = nowMs;
    const { peerAnswers } = this;
    if (seen.peerAnswersElsewhere && peerAnswers.count >= leastPeerAnswers) {
      this.fault = "its paths are down, and a peer that answers by another WAN no longer answers by this one";
      this.absence = nowMs - peerAnswers.firstMs >= flushAfterMs ? "confirmed" : "suspected";
      this.retryAtMs = nowMs + retryBackOff.firstDelayMs;
    } else if (!this.fault) this.suspect(nowMs);
    else if (nowMs >= this.retryAtMs || nowMs - (this.unverifiedMs ?? Infinity) >= verifiedMs) this.clear();
  }

  private note({ requests, hasLostPath, pathsAreElsewhere, peerAnswersElsewhere }: Observation, nowMs: number): void {
    if (nowMs - this.requests.lastMs > requestGapMs) this.requests = { count: 0, firstMs: nowMs, lastMs: -Infinity };
    if (requests > 0) this.requests = { ...this.requests, count: this.requests.count + requests, lastMs: nowMs };
    if (hasLostPath) this.pathLostMs ??= nowMs;
    if (!pathsAreElsewhere) this.pathLostMs = undefined;
    if (peerAnswersElsewhere && this.peerAnswers.count++ === 0) this.peerAnswers.firstMs = nowMs;
  }

  /** These two are hints, and never end a TCP connection. */
  private suspect(nowMs: number): void {
    const { count, firstMs, lastMs } = this.requests;
    if (count >= leastRequests && lastMs - firstMs >= unansweredMs)
      this.fault = "nothing beyond its next hop has answered new connections";
    else if (nowMs - (this.pathLostMs ?? Infinity) >= pathSearchMs)
      this.fault = "its paths are down while those on another WAN work";
    else return;
    // The return of the next hop ends only a fault that began without it.
    if (this.unverifiedMs !== nowMs) this.unverifiedMs = undefined;
    this.absence = "suspected";
    this.retryAtMs = nowMs + backOffMs(retryBackOff, this.retries);
    this.retries++;
  }

  private clear(): void {
    this.fault = undefined;
    this.absence = undefined;
    this.requests.lastMs = -Infinity;
    this.peerAnswers.count = 0;
    this.unverifiedMs = undefined;
    this.pathLostMs = undefined;
  }
}
