// Where a client's path runs: by which of our WANs, and to which of the server's addresses.
import { distinct } from "../../native/collections/diff.ts";
import type { Address } from "../../native/net/address.ts";
import { underlayKey } from "./underlay.ts";

/** A client's underlay, with both parts known. */
export interface Place {
  /** A WAN's number, or `mainTableUplink`. */
  wan: number;
  address: Address;
}

/** Stands for the main routing table, at a site with no WAN. WANs count from 1. */
export const mainTableUplink = 0;

export interface PlaceChoices {
  /** The online WANs and the server's addresses, best first. The first of each make the path's home. */
  online: number[];
  addresses: Address[];
  /** The addresses come from a name, which may give only some of a load balancer's at a time. */
  isPartial: boolean;
  /** The first address was chosen because another is poor or over its budget, and so is worth a handshake. */
  avoidsPoorAddress: boolean;
  /** WANs that fail their probes, which may be their targets' fault. */
  doubted: number[];
  /** Those of them that are there because they are drained. */
  drained?: number[];
  /** The peer's count of its WANs' returns. */
  peerReturns?: number;
}

export interface PathCondition {
  isUp: boolean;
  /** It answers our probes, though the peer may not have found it up yet. */
  isAnswering: boolean;
  /** `answering`: a handshake is under way. */
  tunnel: "connected" | "answering" | "dialling" | "starting";
  connectedMs: number;
  /** See `TunnelKind`. */
  floats: boolean;
  announcesEnd: boolean;
  /** Another path is carrying all the traffic, so there is no hurry. */
  isCovered: boolean;
  /** Both ends can move the traffic off this path first, so a handshake costs nothing. */
  canDrain: boolean;
  /** No path is up, and each tries one set of keys after another. */
  isTryingKeys: boolean;
  /** The server has said that a second gateway would take over from it. */
  mayBeTakenOver: boolean;
  roundTripMs: number;
  probeIntervalMs: number;
}

const attemptMs = { probing: 700, dial: 2500, handshake: 15_000 } as const;
/** A handshake over a slower line would not end in its time. */
const longestRoundTripMs = 5000;
/** When every place has failed, each gets up to this many times as long. The tunnel keeps dialling meanwhile. */
const mostSlowing = 4;
/** The fractions of its multiples are spread evenly, and never repeat. */
const goldenRatio = (1 + Math.sqrt(5)) / 2;
/** A session outlives a short cut, so it is given this long unless a move could save traffic. */
const patienceMs = 3000;
/** With no other path, traffic waits meanwhile, and the server may have lost the session in a restart. */
const lonePatienceMs = 1000;
/** The wait before a covered path dials again where it is, if its server may have ended the session without a word. */
const unannouncedEndMs = 300;
/** Whether home works can only be learnt by going there, so each failure doubles the wait. */
const homeWaitMs = { first: 1000, afterFailure: 5000, longest: 30 * 60_000 } as const;
const settledMs = 60_000;
/**
 * A standby that takes over has no session, and listens only a moment after the path has gone down. So a path with no
 * cover dials again in quick succession for a while: first where it is, and then at each other place.
 */
const takeover = { forMs: 5000, attemptMs: 200, attemptsInPlace: 2 } as const;

function homeOf({ online: [wan], addresses: [address] }: PlaceChoices): Place | undefined {
  return wan === undefined || address === undefined ? undefined : { wan, address };
}

/** Returns the wait, lengthened for a slow line and for slow probes. A path needs two answers to come up. */
function waitForAnswersMs(leastMs: number, { roundTripMs, probeIntervalMs }: PathCondition): number {
  return Math.max(leastMs, 3 * probeIntervalMs) + 4 * roundTripMs;
}

function patienceIn(condition: PathCondition): number {
  return waitForAnswersMs(condition.isCovered ? patienceMs : lonePatienceMs, condition);
}

/** Where one path of a client runs. It tries other places while the path is down, and goes home when that may work. */
export class Placement {
  /** Undefined while no WAN is usable. */
  place: Place | undefined;
  /** Grows whenever the tunnel must dial anew. */
  dials = 0;
  /** Grows with every move. */
  moves = 0;
  private slowing = 1;
  /** When it first moved since it was last up. */
  private searchMs: number | undefined;
  private tried = new Set<string>();
  private lastWorking: Place | undefined;
  private downSinceMs: number | undefined;
  /** When it went down. Unlike `downSinceMs`, this does not pause while the tunnel starts. */
  private fellMs: number | undefined;
  private takeoverDials = 0;
  private homeKey = "";
  private homeWaitMs: number = homeWaitMs.afterFailure;
  private homeDueMs = 0;
  private movedMs = 0;
  private reviewedMs = 0;

  /** Moves a path that does not work. One that does is moved by `goHome` alone. */
  review(nowMs: number, choices: PlaceChoices, condition: PathCondition): void {
    const { place } = this;
    const sinceReviewMs = nowMs - this.reviewedMs;
    this.reviewedMs = nowMs;
    const home = homeOf(choices);
    const homeKey = `${underlayKey(home)} ${choices.peerReturns ?? 0}`;
    const isHomeNew = homeKey !== this.homeKey;
    if (isHomeNew) {
      // A path that works is better evidence than its WAN's probes, which a step in delay can mislead for a moment.
      const isDoubted = place && choices.doubted.includes(place.wan) && !choices.drained?.includes(place.wan);
      const waitMs = isDoubted ? homeWaitMs.afterFailure : homeWaitMs.first;
      this.homeKey = homeKey;
      this.homeWaitMs = homeWaitMs.afterFailure;
      this.homeDueMs = nowMs + waitMs;
      this.startRound(place, 1);
    }
    if (!home) {
      this.place = undefined;
      return;
    }

    const hasWan = place !== undefined && [...choices.online, ...choices.doubted].includes(place.wan);
    // An address that is withdrawn and still works is left by way of a drain, if there can be one.
    const mayStay = condition.isUp && (condition.canDrain || choices.isPartial);
    const hasAddress = place !== undefined && (mayStay || choices.addresses.includes(place.address));
    if (!hasWan || !hasAddress) {
      const next = { wan: hasWan ? place.wan : home.wan, address: hasAddress ? place.address : home.address };
      return this.go(next, nowMs, condition);
    }
    if (condition.isUp) return this.settle(place, home, nowMs);

    this.downSinceMs ??= nowMs;
    this.fellMs ??= nowMs;
    if (this.expectsTakeover(nowMs, this.fellMs, condition))
      return this.dialSuccessor(place, nowMs, choices, condition);
    if (this.mayHaveEnded(nowMs, this.fellMs, condition)) return this.go(place, nowMs, condition);
    // The wait pauses while the tunnel's process starts: on a busy host, moving on would only start more processes. It
    // must not begin anew, as trying other keys starts the process every few seconds.
    if (condition.tunnel === "starting")
      this.downSinceMs = Math.min(nowMs, Math.max(this.downSinceMs, this.movedMs) + sinceReviewMs);
    if (isHomeNew && place.wan !== home.wan) return this.go({ ...place, wan: home.wan }, nowMs, condition);
    if (condition.tunnel !== "connected" && nowMs < this.nextTryMs(this.downSinceMs, false, condition)) return;
    const next = this.nextTry(place, choices, condition);
    if (nowMs >= this.nextTryMs(this.downSinceMs, underlayKey(next) === underlayKey(place), condition)) {
      this.homeDueMs = Math.max(this.homeDueMs, nowMs + this.homeWaitMs);
      this.go(next, nowMs, condition);
    }
  }

  /** Where a path that works should now move to, if anywhere. */
  homeIfDue(nowMs: number, choices: PlaceChoices, { isUp, canDrain }: PathCondition): Place | undefined {
    const { place } = this;
    const home = homeOf(choices);
    if (!isUp || !home || !place || nowMs < this.homeDueMs) return undefined;
    const target = canDrain || choices.avoidsPoorAddress ? home : { ...place, wan: home.wan };
    return underlayKey(target) === underlayKey(place) ? undefined : target;
  }

  goHome(target: Place, nowMs: number, condition: PathCondition): void {
    this.homeWaitMs = Math.min(homeWaitMs.longest, 2 * this.homeWaitMs);
    // The place that it leaves has not failed, so it must come first if home does.
    this.startRound(target, 1);
    this.go(target, nowMs, condition);
  }

  /** Whether the path has just gone down, and has had no answer from a server that may have been replaced. */
  private expectsTakeover(nowMs: number, fellMs: number, condition: PathCondition): boolean {
    const { mayBeTakenOver, isCovered, isAnswering, tunnel, connectedMs } = condition;
    const isUnanswered = tunnel === "dialling" || (tunnel === "connected" && connectedMs < fellMs && !isAnswering);
    return mayBeTakenOver && !isCovered && isUnanswered && nowMs - fellMs < takeover.forMs;
  }

  /** Whether the session from before the fall may be gone, as after the server's restart, handover or change of keys. */
  private mayHaveEnded(nowMs: number, fellMs: number, condition: PathCondition): boolean {
    const { announcesEnd, isCovered, isAnswering, tunnel, connectedMs } = condition;
    const isUnanswered = tunnel === "connected" && connectedMs < fellMs && !isAnswering;
    return !announcesEnd && isCovered && isUnanswered && nowMs - fellMs >= unannouncedEndMs;
  }

  private dialSuccessor(place: Place, nowMs: number, choices: PlaceChoices, condition: PathCondition): void {
    if (this.takeoverDials > 0 && nowMs - this.movedMs < takeover.attemptMs + 2 * condition.roundTripMs) return;
    const next = this.takeoverDials++ < takeover.attemptsInPlace ? place : this.nextTry(place, choices, condition);
    this.go(next, nowMs, { ...condition, floats: false });
  }

  /** From now on, only the present place counts as tried. */
  private startRound(place: Place | undefined, slowing: number): void {
    this.tried = new Set([underlayKey(place)]);
    this.slowing = slowing;
  }

  private settle(place: Place, home: Place, nowMs: number): void {
    this.downSinceMs = undefined;
    this.fellMs = undefined;
    this.takeoverDials = 0;
    this.searchMs = undefined;
    this.startRound(place, 1);
    // Just after a move the path still counts as up, which says nothing of the new place.
    if (nowMs - this.movedMs > patienceMs) this.lastWorking = place;
    if (underlayKey(place) === underlayKey(home) && nowMs - this.movedMs > settledMs)
      this.homeWaitMs = homeWaitMs.afterFailure;
  }

  /**
   * The place to try next. The last that worked comes first. Our other WANs come before the peer's other addresses,
   * as they need no handshake.
   */
  private nextTry(place: Place, { online, doubted, addresses }: PlaceChoices, condition: PathCondition): Place {
    const dialled = distinct([place.address, ...addresses]);
    const places = [online, doubted].flatMap((wans) =>
      dialled.flatMap((address) => wans.map((wan) => ({ wan, address }))),
    );
    const known = places.filter(
      (one) => underlayKey(one) === underlayKey(this.lastWorking) && online.includes(one.wan),
    );
    const untried = (): Place | undefined => [...known, ...places].find((one) => !this.tried.has(underlayKey(one)));
    if (!untried() && this.tried.size > 1) this.startRound(place, this.nextSlowing(condition));
    return untried() ?? place;
  }

  /**
   * The pace of the next round, when every place has failed. While keys are being tried, the right place must meet the
   * right keys at both ends. So the pace stays quick, and differs in each round, or the cycles could stay in step and
   * never meet.
   */
  private nextSlowing({ tunnel, isTryingKeys }: PathCondition): number {
    if (tunnel === "connected") return 1;
    return isTryingKeys ? 1 + ((this.slowing + goldenRatio) % 1) : Math.min(mostSlowing, 2 * this.slowing);
  }

  /**
   * When to give up the present attempt. `staysPut`: there is no other place, so the next attempt is a new dial here.
   */
  private nextTryMs(downSinceMs: number, staysPut: boolean, condition: PathCondition): number {
    const { tunnel, connectedMs, isCovered, roundTripMs } = condition;
    const beganMs = Math.max(this.movedMs, connectedMs);
    const startMs = Math.max(downSinceMs, beganMs);
    // A server that is slow to find the path up is busy, as when all its clients come at once. A new handshake would add
    // to that.
    if (tunnel === "answering" || condition.isAnswering) return startMs + attemptMs.handshake;
    if (tunnel !== "connected") return startMs + attemptMs.dial * this.slowing + 2 * roundTripMs;
    const dueMs = staysPut
      ? startMs + patienceIn(condition)
      : Math.max(beganMs + waitForAnswersMs(attemptMs.probing, condition), downSinceMs + (isCovered ? patienceMs : 0));
    // A tunnel that has connected since the path went down may take as long for its first answers as for its handshake.
    // Its round trip is not known yet, and a slow line at the server does not show in our WAN's.
    const handshakeMs = connectedMs - Math.max(downSinceMs, this.movedMs);
    return handshakeMs < 0 ? dueMs : Math.max(dueMs, connectedMs + Math.min(longestRoundTripMs, handshakeMs));
  }

  /**
   * Moves the path. The tunnel dials again, unless it floats, only its WAN changes, and its session may still be alive.
   */
  private go(next: Place, nowMs: number, condition: PathCondition): void {
    const { floats, tunnel } = condition;
    const { place } = this;
    this.searchMs ??= nowMs;
    // A server that has lost the session, as in a power cut, answers on no WAN until it is dialled again.
    const hasSession = tunnel === "connected" && nowMs - this.searchMs < patienceIn(condition);
    const isFloat = floats && hasSession && next.address === place?.address && next.wan !== place.wan;
    if (!isFloat) this.dials++;
    this.moves++;
    this.tried.add(underlayKey(next));
    this.place = next;
    this.movedMs = nowMs;
  }
}
