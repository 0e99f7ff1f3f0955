// A gateway with one port, or with a stock server, has all its paths on one WAN, and so nothing to compare them with.
// When they are poor, the client tries another WAN, and then another of the server's addresses.
import { distinct } from "../../native/collections/diff.ts";
import type { Address } from "../../native/net/address.ts";
import { muchSlowerMs } from "./comparison.ts";
import type { Defect } from "./defect.ts";
import { leastRatio } from "./loss-statistics.ts";
import { FlapDamping } from "./flap-damping.ts";
import { underlayKey, type Underlay } from "./underlay.ts";
import type { Uplink } from "./uplinks.ts";

export interface SearchContext {
  /**
   * Where the paths are. Undefined while they are on different WANs, or on none. It has an address only for a single
   * path: several each keep their own.
   */
  underlay: Underlay | undefined;
  /** What is wrong with all of those that are up. */
  defect: Defect | undefined;
  isPeerMetered: boolean;
  /** The online WANs that are within their budgets, best first. */
  uplinks: readonly Uplink[];
  /** Those of the server's that an underlay may have. */
  addresses: readonly Address[];
}

export interface PoorUnderlay {
  underlay: Underlay;
  defect: Defect;
}

interface PoorRecord {
  underlay: Underlay;
  /** Undefined if the underlay did not work at all, or led to a metered WAN of the peer. */
  defect: Defect | undefined;
  untilMs: number;
  damping: FlapDamping;
}

/** How long a poor underlay is kept off at first. Whether it has healed can only be learnt by going there. */
const waitMs = { bestWan: 60_000, other: 10 * 60_000 } as const;
const mostWaitFactor = 32;
/** A change of address costs a handshake, so one that was poor is not tried again for this much longer. */
const memoryMs = 3_600_000;

export class UnderlaySearch {
  /** Where the paths should be. Undefined leaves that to their placement. */
  wanted: Underlay | undefined;
  private readonly poor = new Map<string, PoorRecord>();
  private left: PoorUnderlay[] = [];
  private hasArrived = false;

  /** The poor underlays that the paths are being kept off. */
  get avoided(): readonly PoorUnderlay[] {
    return this.left;
  }

  /** Notes how the present underlay is doing, and brings `wanted` and `avoided` up to date. */
  review(context: SearchContext, nowMs: number): void {
    const { underlay, defect, isPeerMetered } = context;
    if (!underlay) return;
    for (const [key, { untilMs }] of this.poor) if (nowMs > untilMs + memoryMs) this.poor.delete(key);
    const isThere = underlayKey(underlay) === underlayKey(this.wanted);
    const isTooCostly = isThere && isPeerMetered && !this.isSevere(nowMs) && this.hasLeftAddress(underlay, nowMs);
    // Placement moves a path on only if it is down, so the wanted underlay has failed.
    if (this.wanted && this.hasArrived && (!isThere || isTooCostly))
      this.markPoor(this.wanted, undefined, false, nowMs);
    else if (defect) this.markPoor(underlay, defect, underlay.wan === context.uplinks[0]?.number, nowMs);

    const current = this.current(nowMs);
    this.wanted = current.length > 0 ? this.choose(underlay, context, nowMs) : undefined;
    this.hasArrived = underlayKey(underlay) === underlayKey(this.wanted);
    this.left = current.flatMap((poor) =>
      poor.defect && underlayKey(poor.underlay) !== underlayKey(underlay)
        ? { underlay: poor.underlay, defect: poor.defect }
        : [],
    );
  }

  private current(nowMs: number): PoorRecord[] {
    return [...this.poor.values()].filter(({ untilMs }) => nowMs < untilMs);
  }

  private isSevere(nowMs: number): boolean {
    return this.current(nowMs).some(({ defect }) => defect?.isSevere);
  }

  private hasLeftAddress({ address }: Underlay, nowMs: number): boolean {
    return this.current(nowMs).some(({ underlay, defect }) => defect && underlay.address !== address);
  }

  private markPoor(underlay: Underlay, defect: Defect | undefined, isBestWan: boolean, nowMs: number): void {
    const poor = this.poor.get(underlayKey(underlay)) ?? {
      underlay,
      defect,
      untilMs: 0,
      damping: new FlapDamping(mostWaitFactor),
    };
    const isNew = nowMs >= poor.untilMs;
    if (isNew) poor.damping.onFault(nowMs);
    // The first figure stays, or two underlays that are about as poor would change places with each new one.
    if (isNew || !defect || (defect.isSevere && !poor.defect?.isSevere)) poor.defect = defect;
    poor.untilMs = nowMs + waitMs[isBestWan ? "bestWan" : "other"] * poor.damping.factor;
    poor.damping.onRecovery(poor.untilMs);
    this.poor.set(underlayKey(underlay), poor);
  }

  /** The best underlay that is not poor or, if all are, the best that is not much poorer than another. */
  private choose(here: Underlay, { uplinks, addresses }: SearchContext, nowMs: number): Underlay | undefined {
    const [best] = uplinks;
    const isAffordable = ({ number, wan, roundTripMs }: Uplink): boolean =>
      (!wan?.metered || best?.wan?.metered === true) &&
      (number === here.wan || roundTripMs < (best?.roundTripMs ?? 0) + muchSlowerMs);
    const wans = this.isSevere(nowMs) ? uplinks : uplinks.filter(isAffordable);
    // A handshake may not fit through a narrow underlay, and then there would be no way back.
    const mayRedial = !this.current(nowMs).some(({ defect }) => defect?.kind === "narrow");
    const underlays = distinct([here.address, ...(mayRedial ? addresses : [])]).flatMap((address) =>
      wans.map(({ number }) => ({ wan: number, address })),
    );
    const untried = underlays.find((underlay) => {
      const poor = this.poor.get(underlayKey(underlay));
      return !poor || (nowMs >= poor.untilMs && underlay.address === here.address);
    });
    const harmOf = (underlay: Underlay): number => this.poor.get(underlayKey(underlay))?.defect?.harm ?? Infinity;
    const leastHarm = Math.min(...underlays.map(harmOf));
    return untried ?? underlays.find((underlay) => harmOf(underlay) < leastRatio * leastHarm);
  }
}
