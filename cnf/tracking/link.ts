import { KernelError } from "../../native/errors/failure.ts";
import { familyOf, type Address } from "../../native/net/address.ts";
import { addressFamilies } from "../../native/netlink/socket.ts";
import { openBound, socketTypes, type Binding } from "../../native/sockets/binding.ts";
import { Alarm } from "../../native/timers/alarm.ts";
import type { Absence, LinkHealth } from "../model.ts";
import { Beyond, type Observation } from "./beyond.ts";
import { Damping } from "./damping.ts";
import { Mwan3Tracker } from "./mwan3-tracker.ts";
import { answersIp, hasNeighbours, NextHopProber, unknownRouter, type RouterTraits } from "./next-hop.ts";
import { completeTracking, type ProbeMethod, type Thresholds, type Tracking } from "./options.ts";
import { openProber, type Prober } from "./probes.ts";
import { LinkRecord, type Demand } from "./record.ts";
import { SteadyTracker } from "./steady-tracker.ts";
import { targetOf, type Target } from "./targets.ts";
import type { Tracker } from "./tracker.ts";
import { TrafficMeter, type TrafficCounts, type TrafficSign } from "./traffic.ts";

export interface WatchedLink {
  key: string;
  /** Undefined while the link cannot carry anything. */
  binding?: Binding;
  nextHop?: Address;
  tracking: Tracking;
  /** What policies ask of it. */
  thresholds: Thresholds[];
}

export type PathObservation = Pick<
  Observation,
  "isAnswered" | "pathsAreElsewhere" | "hasLostPath" | "peerAnswersElsewhere"
>;

/** What the link's latest review saw of its forwarded traffic, and whether it is a metered one that carries nothing. */
export interface PathQuestion {
  hasRequests: boolean;
  hasReplies: boolean;
  isStandby: boolean;
}

/** What the rest of the site knows of a link. */
export interface LinkSources {
  addressOf(name: string, link: WatchedLink): Address | undefined;
  /** The name has been tried, and has no address. */
  isUnresolved(name: string, link: WatchedLink): boolean;
  traffic(link: WatchedLink): TrafficCounts | undefined;
  /** Whether a path on the link works. With `isUrgent` it must do so just now, and is probed at full pace for that. */
  pathVouches(link: WatchedLink, isUrgent: boolean): boolean;
  /** Since the last call. */
  observePaths(link: WatchedLink, question: PathQuestion): PathObservation;
}

/** Replies prove a link that is not probed only while they keep coming. */
const replyGapMs = 2000;

/** One WAN: its tracker, and the verdict that follows from all the evidence. It outlives edits of its settings. */
export class Link {
  readonly record: LinkRecord;
  damping: Damping;
  /** Why no probe can be sent, if so. */
  socketFault: string | undefined;
  private beyond = new Beyond();
  private running: { tracker: Tracker; prober: Prober; binding: Binding } | undefined;
  /** What the tracker was made from. */
  private probing = "";
  /** The latest method that got its socket. If it gets none later, that is a shortage, which will pass. */
  private workingMethod: ProbeMethod | undefined;
  /** The link's own, or the next hop's while too few of its names resolve. */
  private tracking: Tracking;
  private router: RouterTraits = unknownRouter();
  private readonly roundMeter = new TrafficMeter();
  private readonly reviewMeter = new TrafficMeter();
  private reviewedSign: TrafficSign | undefined;
  private replies: { sinceMs: number; lastMs: number } | undefined;
  /** What the latest review found. */
  private reviewed = "";
  /** It may ring early, or for a hold that a longer one has replaced, and is then set again. */
  private readonly holdEnd = new Alarm(() => this.onProbesVerdict());

  constructor(
    private watched: WatchedLink,
    startsOnline: boolean,
    private readonly sources: LinkSources,
    private readonly onVerdict: () => void,
  ) {
    const witness = { ask: () => this.signOfLife(), rest: () => this.roundMeter.reset() };
    this.record = new LinkRecord(startsOnline, () => this.onProbesVerdict(), witness);
    this.damping = new Damping(startsOnline && watched.binding !== undefined);
    this.tracking = watched.tracking;
    this.follow(watched);
  }

  get health(): LinkHealth {
    const { record, watched } = this;
    const works = record.score.online && !record.faultBy(watched.tracking.quality);
    const isHeld = works && this.damping.isHeld(performance.now());
    return {
      usable: watched.binding !== undefined,
      online: works && !isHeld && !this.beyond.fault,
      isHeld,
      faultBeyond: works ? this.beyond.fault : undefined,
      everAnswered: record.everAnswered,
      absence: this.absence,
      provenForMs: record.provenForMs ?? this.repliedForMs,
      faultBy: (thresholds) => record.faultBy(thresholds),
      staysPoorBy: (thresholds) => record.staysPoorBy(thresholds),
    };
  }

  /** What the tracker probes, and how. There is no binding while it does not run. */
  get probed(): { binding?: Binding; tracking: Tracking; targets: Target[] } {
    const { tracking, running } = this;
    return { binding: running?.binding, tracking, targets: tracking.targets.map((name) => this.targetOf(name)) };
  }

  get unresolved(): string[] {
    return this.watched.tracking.targets.filter((name) => this.sources.isUnresolved(name, this.watched));
  }

  /** Whether the next hop is probed in the place of names that do not resolve. */
  get isFallingBack(): boolean {
    return this.tracking !== this.watched.tracking;
  }

  /** Why the link is not probed as its settings ask, if so. */
  get unprobed(): "socket" | "names" | "no-target" | "deaf" | undefined {
    const { record, watched } = this;
    if (!watched.binding) return undefined;
    if (this.socketFault) return "socket";
    if (this.isFallingBack) return this.unresolved.length > 0 ? "names" : undefined;
    if (watched.tracking.targets.length === 0) return "no-target";
    return record.mayBeDeaf && !record.everAnswered && record.targets.includes("down") ? "deaf" : undefined;
  }

  /** Whether `review` has anything to do. */
  get needsReview(): boolean {
    return this.watched.binding !== undefined && (this.isBlind || this.opensSocketPerProbe);
  }

  follow(watched: WatchedLink): void {
    const former = this.watched;
    this.watched = watched;
    const { binding, tracking, thresholds } = watched;
    this.record.judgeBy([...thresholds, ...(tracking.quality ? [tracking.quality] : [])]);
    const { targets } = this.tracking;
    this.tracking = this.trackingFor(watched);
    if (targets.join() !== this.tracking.targets.join()) this.record.everAnswered = false;
    const probing = JSON.stringify([binding, this.tracking]);
    if (probing === this.probing) return;
    this.probing = probing;
    // Flaps under other settings say nothing of these. Nor is what one router has shown true of the next.
    if (JSON.stringify(former.tracking) !== JSON.stringify(tracking))
      this.damping = new Damping(this.record.score.online);
    if (!binding || former.nextHop !== watched.nextHop) this.router = unknownRouter();
    this.beyond = new Beyond();
    this.start();
  }

  setDemand(demand: Demand): void {
    const { record, tracking } = this;
    const pauseMs = record.pauseMs(tracking);
    record.demand = demand;
    if (record.pauseMs(tracking) < pauseMs) this.running?.tracker.hurry();
  }

  /** Looks at what the probes cannot see. Call it about twice a second. */
  review(nowMs: number): void {
    if (this.socketFault || (this.opensSocketPerProbe && this.socketRefusal())) this.start();
    if (this.isBlind && this.record.score.online) this.reviewBeyond(nowMs);
    else this.beyond = new Beyond();
    const { reviewed } = this;
    this.reviewed = [this.beyond.fault, this.unprobed].join("");
    if (this.reviewed !== reviewed) this.onVerdict();
  }

  stop(): void {
    this.halt();
    this.holdEnd.stop();
  }

  private get absence(): Absence | undefined {
    const { record } = this;
    const { quality } = this.watched.tracking;
    if (!record.score.online) return record.absence;
    if (record.faultBy(quality)) return record.staysPoorBy(quality) ? "confirmed" : "suspected";
    return this.beyond.absence;
  }

  private get repliedForMs(): number | undefined {
    const { replies } = this;
    return replies && performance.now() - replies.lastMs < replyGapMs ? replies.lastMs - replies.sinceMs : undefined;
  }

  /** No probe goes beyond the next hop. */
  private get isBlind(): boolean {
    return !this.running || this.tracking.targets.every((target) => target === this.watched.nextHop);
  }

  private get opensSocketPerProbe(): boolean {
    return this.tracking.method !== "ping" && this.tracking.method !== "arp";
  }

  /** While too few names resolve, a round could only fail, and would blame the link for DNS. */
  private trackingFor(watched: WatchedLink): Tracking {
    const { tracking, nextHop } = watched;
    const known = tracking.targets.filter((name) => this.targetOf(name).address);
    if (known.length >= tracking.reliability) return tracking;
    const { standbyIntervalMs, flushAfterMs, flapHoldMs } = tracking;
    return completeTracking({ targets: nextHop ? [nextHop] : [], standbyIntervalMs, flushAfterMs, flapHoldMs }, true);
  }

  private targetOf(name: string): Target {
    return targetOf(name, () => this.sources.addressOf(name, this.watched));
  }

  private start(): void {
    const { record, tracking } = this;
    const { binding } = this.watched;
    this.halt();
    record.interrupt();
    record.mayBeDeaf = binding !== undefined && tracking.implicit && !hasNeighbours(binding);
    this.socketFault = undefined;
    if (binding && tracking.targets.length > 0) this.openTracker(binding);
    if (this.running) this.workingMethod = tracking.method;
    // A shortage of sockets says nothing of the link, so its verdict stays.
    const hasProbes = tracking.targets.length > 0 && this.workingMethod === tracking.method;
    // A link that returns must earn its place, unless it has no probes to earn it by. Then traffic judges it.
    if (!binding) record.score.set(false);
    else if (!hasProbes || (record.mayBeDeaf && !record.everAnswered)) record.score.set(true);
    this.damp();
  }

  private openTracker(own: Binding): void {
    const { record, tracking } = this;
    const { nextHop } = this.watched;
    // An IPv4 WAN may have an IPv6 next hop.
    const binding = tracking.implicit && nextHop ? { ...own, family: familyOf(nextHop) } : own;
    let prober: Prober | undefined;
    try {
      this.socketFault = this.opensSocketPerProbe ? this.socketRefusal() : undefined;
      if (this.socketFault) return;
      prober = openProber(binding, tracking);
      if (tracking.implicit && tracking.method !== "arp" && hasNeighbours(binding))
        prober = new NextHopProber(prober, binding, this.router);
    } catch (error) {
      prober?.close?.();
      if (!(error instanceof KernelError)) throw error;
      this.socketFault = error.message;
      return;
    }
    const parts = { prober, targets: tracking.targets.map((name) => this.targetOf(name)), tracking, record };
    this.running = {
      prober,
      binding,
      tracker: tracking.pace === "mwan3" ? new Mwan3Tracker(parts) : new SteadyTracker(parts),
    };
  }

  /** A probe that gets no socket looks lost, which is no fault of the link's. */
  private socketRefusal(): string | undefined {
    const { binding } = this.watched;
    try {
      if (binding)
        openBound(binding, [addressFamilies[binding.family], socketTypes.datagram, 0], () => undefined).close();
      return undefined;
    } catch (error) {
      if (!(error instanceof KernelError)) throw error;
      return error.message;
    }
  }

  private halt(): void {
    this.running?.tracker.stop();
    this.running?.prober.close?.();
    this.running = undefined;
  }

  private signOfLife(): TrafficSign | undefined {
    const sign = this.roundMeter.read(this.sources.traffic(this.watched));
    const { online } = this.record.score;
    // Probes that got no socket must not take the link out before the next review sees that.
    if (!sign && this.opensSocketPerProbe && this.socketRefusal()) return "flowing";
    if (sign || !this.sources.pathVouches(this.watched, online)) return sign;
    // A path is still up for a moment after a cut, so it may put the verdict off but not start the count again.
    return online ? "flowing" : "answered";
  }

  private reviewBeyond(nowMs: number): void {
    const { record, watched, reviewMeter } = this;
    const isByArpAlone =
      this.tracking.method === "arp" ||
      (this.running?.prober instanceof NextHopProber && !answersIp(this.router, nowMs));
    const isUnverified = !this.running || !record.everAnswered || isByArpAlone;
    const paths = this.sources.observePaths(watched, {
      hasRequests: reviewMeter.requests > 0,
      hasReplies: this.reviewedSign === "answered",
      isStandby: record.standby,
    });
    const isInDoubt = isUnverified || paths.pathsAreElsewhere || this.beyond.fault !== undefined;
    this.reviewedSign = reviewMeter.read(isInDoubt ? this.sources.traffic(watched) : undefined);
    const isAnswered = paths.isAnswered || this.reviewedSign !== undefined;
    if (this.repliedForMs === undefined) this.replies = undefined;
    if (isAnswered && isUnverified) this.replies = { sinceMs: this.replies?.sinceMs ?? nowMs, lastMs: nowMs };
    const seen = { ...paths, isAnswered, isUnverified, requests: reviewMeter.requests };
    this.beyond.review(seen, nowMs, watched.tracking.flushAfterMs);
  }

  private onProbesVerdict(): void {
    this.damp();
    this.onVerdict();
  }

  private damp(): void {
    const nowMs = performance.now();
    this.damping.observe(this.record.score.online, nowMs, this.watched.tracking.flapHoldMs);
    if (this.damping.isHeld(nowMs)) this.holdEnd.ringBy(this.damping.heldUntilMs);
  }
}
