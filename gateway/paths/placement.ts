// Where a client's path runs: by which of our WANs, and to which of the server's addresses.
import { distinct } from "../../native/collections/diff.ts";
import type { Address } from "../../native/net/address.ts";

export interface Place {
  /** A WAN's number, or `mainTableWay`. */
  wan: number;
  address: Address;
}

/** At a site with no WAN. WANs count from 1. */
export const mainTableWay = 0;

export interface Choices {
  /** Each list begins with the path's own, which together are its home. */
  online: number[];
  addresses: Address[];
  /** They come from a name, which may give only some of a load balancer's at a time. */
  isPartial: boolean;
  /** The first address was chosen because another is poor, and so is worth a handshake. */
  isDetour: boolean;
  /** WANs that fail their probes, which may be their targets' fault. */
  doubted: number[];
  /** The peer's count of its WANs' returns. */
  peerReturns?: number;
}

export interface Situation {
  isUp: boolean;
  /** `answering`: a handshake is under way. */
  tunnel: "connected" | "answering" | "dialling" | "starting";
  connectedMs: number;
  /** A UDP tunnel follows its rule to another WAN with no handshake. A TCP connection is tied to its source address. */
  floats: boolean;
  /** Another path is carrying the traffic, so there is no hurry. */
  isCovered: boolean;
  /** Both ends can move the traffic off this path first, so a handshake costs nothing. */
  canDrain: boolean;
  roundTripMs: number;
}

const attemptMs = { probing: 700, dial: 2500, handshake: 15_000 } as const;
/** When every place has failed, each gets up to this many times as long. The tunnel keeps dialling meanwhile. */
const mostSlowing = 4;
/** A session outlives a short cut, so it is given this long unless a move could save traffic. */
const patienceMs = 3000;
/** With no other path, traffic waits meanwhile, and the server may have lost the session in a restart. */
const lonePatienceMs = 1000;
/** Whether home works can only be learnt by going there, so each failure doubles the wait. */
const homeWaitMs = { first: 1000, afterFailure: 5000, longest: 30 * 60_000 } as const;
const settledMs = 60_000;

function keyOf(place: Place | undefined): string {
  return `${place?.wan ?? ""} ${place?.address ?? ""}`;
}

function homeOf({ online: [wan], addresses: [address] }: Choices): Place | undefined {
  return wan === undefined || address === undefined ? undefined : { wan, address };
}

function patienceIn({ isCovered, roundTripMs }: Situation): number {
  return (isCovered ? patienceMs : lonePatienceMs) + 4 * roundTripMs;
}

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
  private homeKey = "";
  private homeWaitMs: number = homeWaitMs.afterFailure;
  private homeDueMs = 0;
  private movedMs = 0;

  /** Moves a path that does not work. One that does is moved by `goHome` alone. */
  review(nowMs: number, choices: Choices, situation: Situation): void {
    const { place } = this;
    const home = homeOf(choices);
    const homeKey = `${keyOf(home)} ${choices.peerReturns ?? 0}`;
    const isHomeNew = homeKey !== this.homeKey;
    if (isHomeNew) {
      // A path that works is better evidence than its WAN's probes, which a step in delay can mislead for a moment.
      const waitMs = place && choices.doubted.includes(place.wan) ? homeWaitMs.afterFailure : homeWaitMs.first;
      [this.homeKey, this.homeWaitMs, this.homeDueMs] = [homeKey, homeWaitMs.afterFailure, nowMs + waitMs];
      [this.tried, this.slowing] = [new Set([keyOf(place)]), 1];
    }
    if (!home) return void (this.place = undefined);

    const hasWan = place !== undefined && [...choices.online, ...choices.doubted].includes(place.wan);
    // An address that is withdrawn and still works is left by way of a drain, if there can be one.
    const mayStay = situation.isUp && (situation.canDrain || choices.isPartial);
    const hasAddress = place !== undefined && (mayStay || choices.addresses.includes(place.address));
    if (!hasWan || !hasAddress) {
      const next = { wan: hasWan ? place.wan : home.wan, address: hasAddress ? place.address : home.address };
      return this.go(next, nowMs, situation);
    }
    if (situation.isUp) return this.settle(place, home, nowMs);

    // A place has not failed while it has not been tried. On a busy host, moving on would only start more processes.
    if (situation.tunnel === "starting") this.downSinceMs = nowMs;
    this.downSinceMs ??= nowMs;
    if (isHomeNew && place.wan !== home.wan) return this.go({ ...place, wan: home.wan }, nowMs, situation);
    if (situation.tunnel !== "connected" && nowMs < this.nextTryMs(this.downSinceMs, false, situation)) return;
    const next = this.nextTry(place, choices, situation);
    if (nowMs >= this.nextTryMs(this.downSinceMs, keyOf(next) === keyOf(place), situation)) {
      this.homeDueMs = Math.max(this.homeDueMs, nowMs + this.homeWaitMs);
      this.go(next, nowMs, situation);
    }
  }

  /** Where a path that works should now move to, if anywhere. */
  homeward(nowMs: number, choices: Choices, { isUp, canDrain }: Situation): Place | undefined {
    const [home, { place }] = [homeOf(choices), this];
    if (!isUp || !home || !place || nowMs < this.homeDueMs) return undefined;
    const target = canDrain || choices.isDetour ? home : { ...place, wan: home.wan };
    return keyOf(target) === keyOf(place) ? undefined : target;
  }

  goHome(target: Place, nowMs: number, situation: Situation): void {
    this.homeWaitMs = Math.min(homeWaitMs.longest, 2 * this.homeWaitMs);
    this.go(target, nowMs, situation);
  }

  private settle(place: Place, home: Place, nowMs: number): void {
    [this.slowing, this.downSinceMs, this.searchMs] = [1, undefined, undefined];
    this.tried = new Set([keyOf(place)]);
    // Just after a move, the path is up only by the old place's answers.
    if (nowMs - this.movedMs > patienceMs) this.lastWorking = place;
    if (keyOf(place) === keyOf(home) && nowMs - this.movedMs > settledMs) this.homeWaitMs = homeWaitMs.afterFailure;
  }

  /** Our other WANs come before the peer's other addresses, as they need no handshake. */
  private nextTry(place: Place, { online, doubted, addresses }: Choices, { tunnel }: Situation): Place {
    const dialled = distinct([place.address, ...addresses]);
    const places = [online, doubted].flatMap((wans) =>
      dialled.flatMap((address) => wans.map((wan) => ({ wan, address }))),
    );
    const known = places.filter((one) => keyOf(one) === keyOf(this.lastWorking) && online.includes(one.wan));
    const untried = (): Place | undefined => [...known, ...places].find((one) => !this.tried.has(keyOf(one)));
    if (!untried() && this.tried.size > 1)
      [this.tried, this.slowing] = [
        new Set([keyOf(place)]),
        tunnel === "connected" ? 1 : Math.min(mostSlowing, 2 * this.slowing),
      ];
    return untried() ?? place;
  }

  private nextTryMs(downSinceMs: number, staysPut: boolean, situation: Situation): number {
    const { tunnel, connectedMs, isCovered, roundTripMs } = situation;
    const beganMs = Math.max(this.movedMs, connectedMs);
    const startMs = Math.max(downSinceMs, beganMs);
    if (tunnel === "answering") return startMs + attemptMs.handshake;
    if (tunnel !== "connected") return startMs + attemptMs.dial * this.slowing + 2 * roundTripMs;
    if (staysPut) return startMs + patienceIn(situation);
    return Math.max(beganMs + attemptMs.probing + 4 * roundTripMs, downSinceMs + (isCovered ? patienceMs : 0));
  }

  private go(next: Place, nowMs: number, situation: Situation): void {
    const { floats, tunnel } = situation;
    const { place } = this;
    this.searchMs ??= nowMs;
    // A server that has lost the session, as in a power cut, answers on no WAN until it is dialled again.
    const hasSession = tunnel === "connected" && nowMs - this.searchMs < patienceIn(situation);
    const isFloat = floats && hasSession && next.address === place?.address && next.wan !== place.wan;
    if (!isFloat) this.dials++;
    this.moves++;
    this.tried.add(keyOf(next));
    [this.place, this.movedMs] = [next, nowMs];
  }
}
