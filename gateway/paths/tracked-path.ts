import type { KeySet } from "../credentials/keyring.ts";
import type { TunnelReport } from "../engines/engine.ts";
import type { Path } from "../slices/model.ts";
import { lossDefect, mtuDefect, thresholdDefect, type Defect } from "./defect.ts";
import { isMuchNarrower } from "./mtu-verdict.ts";
import type { PathWatch } from "./path-watch.ts";
import { Placement } from "./placement.ts";
import {
  avoidedCost,
  drainedCost,
  lastMarkedPlace,
  overBudgetCost,
  standings,
  type PathReport,
  type Standing,
} from "./report.ts";
import { StallCheck } from "./stall-check.ts";
import { underlayKey, type Underlay } from "./underlay.ts";
import type { Uplink, Uplinks } from "./uplinks.ts";

/** How much later than the other end one end may find a new tunnel up. */
const upSkewMs = 300;
/**
 * A trial of a full-size packet waits until both ends have had the path up for this long. A stall stops the answers to
 * the other end's probes too, and an end that has not found the path up makes no trial and names no cause.
 */
const beforeTrialMs = 2 * upSkewMs;
/** A stall takes the path down within this time, which must be over before traffic returns. */
const stallShowsMs = 1000;
/** How long a new tunnel's first answers may take. Enough for a satellite link. */
const firstAnswersMs = 3000;

/** One path, with all that this end knows of it: its tunnel, its probes, its place, and what the peer says of it. */
export class TrackedPath {
  /** Only a client chooses where a path runs. */
  readonly placement = new Placement();
  readonly stallCheck = new StallCheck();
  tunnel: TunnelReport = { state: "connecting" };
  /** The keys that its tunnel was last given. */
  keys: KeySet | undefined;
  /** It must dial again or change keys, and its tunnel has not been told yet. */
  isRestarting = false;
  /** The restarts that its tunnel has asked for. */
  restarts = { count: 0, lastMs: -Infinity };
  /** It is the active path, or another that some of the traffic takes. */
  isCarrying = false;
  /** It has carried copies of other paths' packets, which the peer alone may have asked for. */
  hasCopied = false;
  /** It works, and traffic should leave it. */
  isLeaving = false;
  /** This end finds it worse than another path, which traffic should take. */
  isAvoided = false;
  /** What the peer's current report says of it. */
  atPeer: PathReport | undefined;
  /** The underlay that the verdicts on its loss and MTU are about. */
  private judgedUnderlay: string | undefined;
  private goodAtPeerMs = -Infinity;
  private bothUpSinceMs: number | undefined;

  constructor(readonly watch: PathWatch) {}

  get path(): Path {
    return this.watch.path;
  }

  /** It answers our probes, and the peer does not report it down. */
  get isUp(): boolean {
    return this.watch.isUp && this.atPeer?.standing !== "down";
  }

  get mtu(): number {
    return Math.min(this.path.mtu, this.watch.mtu.found ?? Infinity);
  }

  get isAvoidedAtEitherEnd(): boolean {
    const cost = this.atPeer?.cost ?? 0;
    return this.isAvoided || (cost >= avoidedCost && cost < drainedCost);
  }

  /** The worst defect that this end finds. Loss or narrowness that the gateway's other paths share is none. */
  get defect(): Defect | undefined {
    const { quality, loss, mtuVerdict } = this.watch;
    if (quality.fault) return thresholdDefect(quality.fault);
    if (mtuVerdict.narrowMtu !== undefined) return mtuDefect(mtuVerdict.narrowMtu);
    return loss.fault && loss.fault.comparison !== "like" ? lossDefect(loss.fault.share) : undefined;
  }

  /** The worst defect, also if the other paths share it. */
  get absoluteDefect(): Defect | undefined {
    const { loss, mtu } = this.watch;
    const isNarrow = mtu.foundMs !== undefined && isMuchNarrower(this.mtu, this.path.mtu);
    return this.defect ?? (loss.fault && lossDefect(loss.fault.share)) ?? (isNarrow ? mtuDefect(this.mtu) : undefined);
  }

  /** The WAN that it runs on. A client chooses that, and a server answers by the WAN that it was reached on. */
  uplink({ all }: Uplinks): Uplink | undefined {
    const { tunnel } = this;
    if (this.path.pairing.role === "Client") return all.find(({ number }) => number === this.placement.place?.wan);
    const reachedAt = tunnel.state === "connected" ? tunnel.localAddress : undefined;
    return all.find(({ wan, addresses }) => !wan || (reachedAt && addresses.includes(reachedAt)));
  }

  /** This end's part of the cost, which ranks paths of equal standing. */
  ownCost(uplinks: Uplinks): number {
    const { cost = 0, isOverBudget = false, isDrained = false } = this.uplink(uplinks) ?? {};
    if (isOverBudget) return cost + overBudgetCost;
    if (!isDrained && !this.isAvoided) return cost;
    return Math.min(cost, lastMarkedPlace) + (isDrained ? drainedCost : avoidedCost);
  }

  /** A handshake is under way, or has just ended. */
  isComingUp(nowMs: number): boolean {
    const { tunnel, watch } = this;
    return tunnel.state === "connected" ? nowMs - watch.connectedMs < firstAnswersMs : tunnel.isAnswered === true;
  }

  setPeerReport(atPeer: PathReport | undefined, nowMs: number): void {
    this.atPeer = atPeer;
    if (atPeer?.standing === "good") this.goodAtPeerMs = nowMs;
  }

  /** Forgets the verdicts once the path is up on another underlay. What it tries while it is down does not count. */
  followUnderlay(uplinks: Uplinks): void {
    if (!this.watch.isUp) return;
    const key = underlayKey(this.underlay(uplinks));
    if (this.judgedUnderlay !== undefined && key !== this.judgedUnderlay) this.watch.forgetVerdicts();
    this.judgedUnderlay = key;
  }

  /** Tries a full-size packet on a TCP path that is returning. `isSpare`: another path carries both ends' traffic. */
  checkStall(uplinks: Uplinks, isSpare: boolean, nowMs: number): void {
    const { watch, stallCheck } = this;
    if (this.path.pairing.protocol !== "tcp") return;
    const { upSinceMs, roundTripMs } = watch.liveness;
    stallCheck.review(watch.isConnected ? watch.connectedMs : undefined, roundTripMs, nowMs);
    this.bothUpSinceMs = this.isUp ? (this.bothUpSinceMs ?? nowMs) : undefined;
    const waitMs = Math.min(beforeTrialMs, watch.options.returnAfterMs - stallShowsMs);
    if (this.bothUpSinceMs === undefined || nowMs - this.bothUpSinceMs < waitMs) return;
    if (upSinceMs === undefined || !isSpare || !watch.liveness.isReturning(nowMs)) return;
    stallCheck.begin(this.underlay(uplinks), upSinceMs, (onAnswer) => watch.sendFullSize(onAnswer), nowMs);
  }

  /**
   * This end's own verdict. It never includes the peer's: if each repeated the other's "down", neither could end it.
   */
  ownStanding(nowMs: number): Standing {
    const { watch } = this;
    if (!watch.isUp) return "down";
    if (this.isLeaving) return "leaving";
    if (watch.quality.fault || watch.mtuVerdict.isBelowLeast) return "poor";
    return watch.liveness.isReturning(nowMs) ? "returning" : "good";
  }

  /**
   * The standing to tell the peer. A tunnel that has just connected is reported as "returning" and not as "down", as
   * the peer may have found it up already and would take its traffic off again.
   */
  reportedStanding(nowMs: number): Standing {
    const { isConnected, isUp, connectedMs } = this.watch;
    return isConnected && !isUp && nowMs - connectedMs < upSkewMs ? "returning" : this.ownStanding(nowMs);
  }

  /** The worse of the two ends' standings. */
  standing(nowMs: number): Standing {
    const own = this.ownStanding(nowMs);
    const peers = this.atPeer?.standing ?? "good";
    return standings.indexOf(peers) > standings.indexOf(own) ? peers : own;
  }

  /**
   * Whether traffic that leaves it now counts as a failover. A new tunnel answers probes before the peer's daemon has
   * found it up, so the peer's "down" counts only once the peer has had it, or has had time to.
   */
  hasFailed(nowMs: number): boolean {
    const isNewToPeer = this.isComingUp(nowMs) && this.goodAtPeerMs < this.watch.connectedMs;
    const standing = isNewToPeer ? this.ownStanding(nowMs) : this.standing(nowMs);
    return standing === "down" || standing === "poor" || this.isAvoidedAtEitherEnd;
  }

  /** Takes it as down from now on, though its tunnel reports the old session until it has been told. */
  restart(nowMs: number): void {
    this.isRestarting = true;
    this.watch.connect(undefined, nowMs);
  }

  private underlay(uplinks: Uplinks): Underlay {
    return { wan: this.uplink(uplinks)?.number, address: this.placement.place?.address };
  }
}

/** The gateway's other paths that are up. */
export function othersUp(paths: readonly TrackedPath[], path: TrackedPath): TrackedPath[] {
  return paths.filter((other) => other !== path && other.isUp);
}
