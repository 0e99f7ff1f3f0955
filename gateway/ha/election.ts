// Which of a site's gateways is active. It does no I/O.
import type { Standing } from "./heartbeat.ts";
import { silenceTicks, ticksIn } from "./ticks.ts";

export type HaRole = "active" | "standby";

/** How long a daemon listens for an active one, after its start and after it has got its networks back. */
const listenTicks = ticksIn(1000);
/** How long a standby must have been the better one. Both may be about to notice the same fault, a WAN's more slowly. */
const yieldTicks = { lan: ticksIn(300), wans: ticksIn(1000) } as const;
/** A standby counts as having the state for this long after it has lost its link, which the same fault may have cut. */
const staleTicks = ticksIn(10_000);

/** What the election needs to know of this gateway. */
export interface Candidacy extends Pick<Standing, "isEligible" | "isSynced" | "faults"> {
  hasLostLan: boolean;
  /** It has lost all of its LANs or all of its WANs, or it hangs. Even a standby with no state is better then. */
  servesNobody: boolean;
  /** It has no networks to tell by, as on a plain CNI, and none of its paths is up. That counts as being cut off. */
  hasNoPeer: boolean;
  /** It has LANs or attachments, and none has a carrier. */
  hasNoLan: boolean;
  /** It has lost every network, as far as it can tell. */
  isCutOff: boolean;
  /** It must not make itself active for now. */
  mustWait: boolean;
  /** The instance that a planned handover has chosen. */
  successor?: number;
}

/** Compares two lists of numbers. The first difference decides. */
function isAbove(one: readonly (number | boolean)[], other: readonly (number | boolean)[]): boolean {
  const place = one.findIndex((value, index) => value !== other[index]);
  return place >= 0 && Number(one[place]) > Number(other[place]);
}

/**
 * Ranks two that are both active. One that has never had a partner comes last, and then one that was cut off, as the site
 * has not used those. Otherwise the later takeover wins: the neighbours and the peers have followed it.
 */
function rankAsActive({ term, wasCutOff, instance }: Standing): (number | boolean)[] {
  return [term > 0, !wasCutOff, term, instance];
}

function rankAsStandby({ faults, isSynced, term, instance }: Standing): (number | boolean)[] {
  return [-faults, isSynced, term, instance];
}

/** The standby that should take over, of those that can. */
export function bestStandby<One extends Standing>(standings: readonly One[]): One | undefined {
  return standings
    .filter(({ isActive, isEligible }) => !isActive && isEligible)
    .toSorted((one, other) => (isAbove(rankAsStandby(one), rankAsStandby(other)) ? -1 : 1))[0];
}

export class Election {
  /** Why it last became active. */
  cause: "start" | "handover" | "silence" | "retry" = "start";
  /** It has been neither active nor in touch with another. */
  isStarting: boolean;
  /** It has stepped down for an active one that it cannot hear. */
  isDeferring = false;
  private term = 0;
  private waitTicks = listenTicks;
  private betterTicks = 0;
  private unsyncedTicks = Infinity;
  private hasNoPeer = false;
  private successor = 0;
  private wasCutOff = false;
  /** The last that it heard of the others was that one of them is active. */
  private followsActive = false;

  /** `role` is "active" for a gateway that was already running alone. */
  constructor(
    readonly instance: number,
    public role: HaRole,
  ) {
    this.isStarting = role === "standby";
  }

  standing({ isEligible, isSynced, faults }: Candidacy): Standing {
    const { instance, term, successor } = this;
    const wasCutOff = this.wasCutOff || this.hasNoPeer;
    return { instance, isActive: this.role === "active", term, isEligible, isSynced, wasCutOff, faults, successor };
  }

  tick(own: Candidacy, partners: readonly Standing[]): void {
    this.waitTicks = Math.max(0, this.waitTicks - 1);
    const best = bestStandby(partners);
    this.unsyncedTicks = best?.isSynced ? 0 : this.unsyncedTicks + 1;
    const isBetter = best && best.faults < own.faults && (own.servesNobody || this.unsyncedTicks < staleTicks);
    this.betterTicks = isBetter ? this.betterTicks + 1 : 0;
    this.review(own, partners);
  }

  /** Decides the role. `partners` are the others that are heard now. */
  review(own: Candidacy, partners: readonly Standing[]): void {
    if (partners.length > 0) {
      // The first that it hears may be a standby that is leaving, and the active one must get its word in.
      this.waitTicks = this.isStarting ? silenceTicks : Math.min(this.waitTicks, silenceTicks);
      if (partners.some(({ isActive }) => isActive)) this.waitTicks = 0;
      this.isStarting = false;
      this.isDeferring = false;
    }
    if (this.role === "active") this.reviewAsActive(own, partners);
    else this.reviewAsStandby(own, partners);
  }

  /** Steps down for this long, or until another is heard. */
  defer(ticks: number): void {
    this.stepDown();
    this.isDeferring = true;
    this.waitTicks = ticks;
  }

  private reviewAsActive(own: Candidacy, partners: readonly Standing[]): void {
    const rivals = partners.filter(({ isActive }) => isActive);
    const rank = rankAsActive(this.standing(own));
    if (rivals.some((rival) => isAbove(rankAsActive(rival), rank))) {
      this.stepDown();
      return this.reviewAsStandby(own, partners);
    }
    // Both must rank each other by the same figures, so those stand still while there is a rival.
    if (rivals.length > 0) return;
    this.wasCutOff = partners.length === 0 && (this.wasCutOff || own.isCutOff);
    this.hasNoPeer = partners.length === 0 && own.hasNoPeer;
    if (partners.length > 0) this.term = Math.max(1, this.term, ...partners.map(({ term }) => term));
    const isWorse = this.betterTicks >= (own.hasLostLan ? yieldTicks.lan : yieldTicks.wans);
    this.successor = own.successor ?? (isWorse ? bestStandby(partners)?.instance : undefined) ?? 0;
  }

  private reviewAsStandby(own: Candidacy, partners: readonly Standing[]): void {
    this.term = Math.max(this.term, ...partners.map(({ term }) => term));
    const actives = partners.filter(({ isActive }) => isActive);
    if (actives.length > 0) {
      this.followsActive = true;
      const isCalled = actives.some(({ successor, term }) => successor === this.instance && term === this.term);
      if (isCalled && own.isEligible) this.takeOver("handover");
      return;
    }
    if (partners.length > 0) this.followsActive = false;
    // With no LAN it would hear no active one there, and could serve nobody. It would only take the tunnels away.
    const isHeldBack = partners.length === 0 && (own.mustWait || (own.hasNoLan && this.followsActive));
    if (isHeldBack) this.waitTicks = Math.max(this.waitTicks, listenTicks);
    if (this.waitTicks > 0 || bestStandby([this.standing(own), ...partners])?.instance !== this.instance) return;
    if (this.isDeferring) this.takeOver("retry");
    else this.takeOver(this.followsActive ? "silence" : this.term > 0 ? "handover" : "start");
  }

  private takeOver(cause: Election["cause"]): void {
    // A retry keeps its term, so that it loses to the one that it stepped down for.
    if (cause !== "retry" && !this.isStarting) this.term++;
    this.role = "active";
    this.cause = cause;
    this.isStarting = false;
    this.isDeferring = false;
    this.followsActive = false;
    this.betterTicks = 0;
  }

  private stepDown(): void {
    this.role = "standby";
    this.successor = 0;
    this.wasCutOff = false;
    this.hasNoPeer = false;
  }
}
