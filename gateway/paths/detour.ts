// A gateway with one port, or with a stock server, has all its paths on one WAN, and so nothing to compare them with.
// When they are poor, the client tries another WAN, and then another of the server's addresses.
import { distinct } from "../../native/collections/diff.ts";
import type { Address } from "../../native/net/address.ts";
import { muchSlowerMs } from "./comparison.ts";
import type { Course } from "./course.ts";
import type { Defect } from "./defect.ts";
import { leastRatio } from "./loss-statistics.ts";
import { Relapses } from "./relapses.ts";
import type { Uplink, Uplinks } from "./uplinks.ts";

/** With several paths, each keeps its own address, and a way has none. */
export interface Way {
  wan: number;
  address?: Address;
}

export interface DetourContext {
  /** Where the paths are. Undefined while they are in different places, or nowhere. */
  way: Way | undefined;
  /** What is wrong with all of those that are up. */
  defect: Defect | undefined;
  isPeerMetered: boolean;
  /** The online WANs, best first. */
  uplinks: readonly Uplink[];
  /** Those of the server's that a way may have. */
  addresses: readonly Address[];
}

/** What a detour goes by, from the paths of a client that all share a WAN. */
export function detourContext(courses: readonly Course[], { all, online }: Uplinks): DetourContext {
  const [first] = courses;
  const place = first?.placement.place;
  const isSingle = courses.length === 1;
  const isTogether = place && courses.every(({ placement }) => placement.place?.wan === place.wan);
  const defects = courses.filter(({ isUp }) => isUp).map(({ outrightDefect }) => outrightDefect);
  return {
    way: isTogether ? { wan: place.wan, address: isSingle ? place.address : undefined } : undefined,
    defect: defects.includes(undefined) ? undefined : defects[0],
    isPeerMetered: first?.told?.metered === true,
    uplinks: online.flatMap((number) => all.filter((uplink) => uplink.number === number)),
    addresses: isSingle ? (first?.path.pairing.addresses ?? []) : [],
  };
}

interface PoorWay {
  way: Way;
  /** Undefined if the way did not work at all, or led to a metered WAN of the peer. */
  defect: Defect | undefined;
  untilMs: number;
  relapses: Relapses;
}

/** How long a poor way is kept off at first. Whether it has healed can only be learnt by going there. */
const waitMs = { bestWan: 60_000, other: 10 * 60_000 } as const;
const mostWaitFactor = 32;
/** A change of address costs a handshake, so one that was poor is not tried again for this much longer. */
const memoryMs = 3_600_000;

function keyOf(way: Way | undefined): string {
  return `${way?.wan ?? ""} ${way?.address ?? ""}`;
}

export class Detour {
  /** Where the paths should be. Undefined leaves that to their placement. */
  wanted: Way | undefined;
  private readonly poor = new Map<string, PoorWay>();
  private left: { way: Way; defect: Defect }[] = [];
  private hasArrived = false;

  /** The poor ways that the paths are being kept off. */
  get avoided(): readonly { way: Way; defect: Defect }[] {
    return this.left;
  }

  review(context: DetourContext, nowMs: number): void {
    const { way, defect, isPeerMetered } = context;
    if (!way) return;
    for (const [key, { untilMs }] of this.poor) if (nowMs > untilMs + memoryMs) this.poor.delete(key);
    const isThere = keyOf(way) === keyOf(this.wanted);
    const isTooDear = isThere && isPeerMetered && !this.isSevere(nowMs) && this.hasLeftAddress(way, nowMs);
    // Placement moves a path on only if it is down, so the wanted way has failed.
    if (this.wanted && this.hasArrived && (!isThere || isTooDear)) this.markPoor(this.wanted, undefined, false, nowMs);
    else if (defect) this.markPoor(way, defect, way.wan === context.uplinks[0]?.number, nowMs);

    const current = this.current(nowMs);
    this.wanted = current.length > 0 ? this.choose(way, context, nowMs) : undefined;
    this.hasArrived = keyOf(way) === keyOf(this.wanted);
    this.left = current.flatMap((poor) =>
      poor.defect && keyOf(poor.way) !== keyOf(way) ? { way: poor.way, defect: poor.defect } : [],
    );
  }

  private current(nowMs: number): PoorWay[] {
    return [...this.poor.values()].filter(({ untilMs }) => nowMs < untilMs);
  }

  private isSevere(nowMs: number): boolean {
    return this.current(nowMs).some(({ defect }) => defect?.isSevere);
  }

  private hasLeftAddress({ address }: Way, nowMs: number): boolean {
    return this.current(nowMs).some(({ way, defect }) => defect && way.address !== address);
  }

  private markPoor(way: Way, defect: Defect | undefined, isBestWan: boolean, nowMs: number): void {
    const poor = this.poor.get(keyOf(way)) ?? { way, defect, untilMs: 0, relapses: new Relapses(mostWaitFactor) };
    const isNew = nowMs >= poor.untilMs;
    if (isNew) poor.relapses.begin(nowMs);
    // The first figure stays, or two ways that are about as poor would change places with each new one.
    if (isNew || !defect || (defect.isSevere && !poor.defect?.isSevere)) poor.defect = defect;
    poor.untilMs = nowMs + waitMs[isBestWan ? "bestWan" : "other"] * poor.relapses.factor;
    poor.relapses.end(poor.untilMs);
    this.poor.set(keyOf(way), poor);
  }

  /** The best way that is not poor or, if all are, the best that is not much poorer than another. */
  private choose(here: Way, { uplinks, addresses }: DetourContext, nowMs: number): Way | undefined {
    const [best] = uplinks;
    const isAffordable = ({ number, wan, roundTripMs }: Uplink): boolean =>
      (!wan?.metered || best?.wan?.metered === true) &&
      (number === here.wan || roundTripMs < (best?.roundTripMs ?? 0) + muchSlowerMs);
    const wans = this.isSevere(nowMs) ? uplinks : uplinks.filter(isAffordable);
    // A handshake may not fit through a narrow way, and then there would be no way back.
    const mayRedial = !this.current(nowMs).some(({ defect }) => defect?.kind === "narrow");
    const ways = distinct([here.address, ...(mayRedial ? addresses : [])]).flatMap((address) =>
      wans.map(({ number }) => ({ wan: number, address })),
    );
    const untried = ways.find((way) => {
      const poor = this.poor.get(keyOf(way));
      return !poor || (nowMs >= poor.untilMs && way.address === here.address);
    });
    const harmOf = (way: Way): number => this.poor.get(keyOf(way))?.defect?.harm ?? Infinity;
    const leastHarm = Math.min(...ways.map(harmOf));
    return untried ?? ways.find((way) => harmOf(way) < leastRatio * leastHarm);
  }
}
