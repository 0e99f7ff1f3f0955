import { isIP } from "node:net";
import type { Address } from "../../native/net/address.ts";
import type { KeySet } from "../credentials/keyring.ts";
import type { TunnelReport } from "../engines/engine.ts";
import type { Path } from "../slices/model.ts";
import { lossDefect, mtuDefect, thresholdDefect, type Defect } from "./defect.ts";
import type { Way } from "./detour.ts";
import { isMuchNarrower } from "./narrowness.ts";
import type { PathWatch } from "./path-watch.ts";
import { Placement, type Choices } from "./placement.ts";
import { avoidedCost, standings, type PathReport, type Standing } from "./report.ts";
import { StallCheck } from "./stall-check.ts";
import type { Uplink, Uplinks } from "./uplinks.ts";

const risingMs = 300;
/** Enough for a satellite link. */
const firstAnswersMs = 3000;

function startingAt<Item>(items: readonly Item[], place: number): Item[] {
  const first = place % Math.max(1, items.length);
  return [...items.slice(first), ...items.slice(0, first)];
}

function withFirst<Item>(items: Item[], first: Item | undefined): Item[] {
  return first !== undefined && items.includes(first) ? [first, ...items.filter((item) => item !== first)] : items;
}

/** One path, and all that its gateway's pilot knows of it. */
export class Course {
  /** Only a client chooses where a path runs. */
  readonly placement = new Placement();
  tunnel: TunnelReport = { state: "connecting" };
  /** Those that its tunnel was last given. */
  keys: KeySet | undefined;
  /** It has been told to dial again or to change keys, and the tunnel has not heard of that yet. */
  isRestarting = false;
  /** It works, and traffic should leave it. */
  isLeaving = false;
  /** This end finds it worse than another path, which traffic should take. */
  isAvoided = false;
  readonly stallCheck = new StallCheck();
  /** What the other end says of it. */
  told: PathReport | undefined;
  /** The WAN and the address that the verdicts on it are about. */
  private way: string | undefined;
  private goodAtPeerMs = -Infinity;

  constructor(readonly watch: PathWatch) {}

  get path(): Path {
    return this.watch.path;
  }

  get isUp(): boolean {
    return this.watch.isUp && this.told?.standing !== "down";
  }

  get mtu(): number {
    return Math.min(this.path.mtu, this.watch.mtu.found ?? Infinity);
  }

  get isAvoidedAtEitherEnd(): boolean {
    return this.isAvoided || (this.told?.cost ?? 0) >= avoidedCost;
  }

  /** What this end finds wrong with it, worst first, but for what the gateway's other paths share. */
  get defect(): Defect | undefined {
    const { quality, loss, narrowness } = this.watch;
    if (quality.fault) return thresholdDefect(quality.fault);
    if (narrowness.mtu !== undefined) return mtuDefect(narrowness.mtu);
    return loss.fault && loss.fault.comparison !== "like" ? lossDefect(loss.fault.share) : undefined;
  }

  /** The same, with no regard to the other paths. */
  get outrightDefect(): Defect | undefined {
    const { loss, mtu } = this.watch;
    const isNarrow = mtu.foundMs !== undefined && isMuchNarrower(this.mtu, this.path.mtu);
    return this.defect ?? (loss.fault && lossDefect(loss.fault.share)) ?? (isNarrow ? mtuDefect(this.mtu) : undefined);
  }

  /** This end's part of what ranks paths of one standing. */
  ownCost(uplinks: Uplinks): number {
    return (this.uplink(uplinks)?.cost ?? 0) + (this.isAvoided ? avoidedCost : 0);
  }

  isRising(nowMs: number): boolean {
    const { tunnel, watch } = this;
    return tunnel.state === "connected" ? nowMs - watch.connectedMs < firstAnswersMs : tunnel.isAnswered === true;
  }

  hear(told: PathReport | undefined, nowMs: number): void {
    this.told = told;
    if (told?.standing === "good") this.goodAtPeerMs = nowMs;
  }

  /** A path that tries other ways while it is down, and comes up where it was, keeps its verdicts. */
  followWay(uplinks: Uplinks): void {
    if (!this.watch.isUp) return;
    const way = `${this.uplink(uplinks)?.number ?? ""} ${this.placement.place?.address ?? ""}`;
    if (way !== (this.way ?? way)) this.watch.forgetVerdicts();
    this.way = way;
  }

  /** `isSpare`: another path is up, and carries the traffic of both ends. */
  checkStall(uplinks: Uplinks, isSpare: boolean, nowMs: number): void {
    const { watch, stallCheck } = this;
    const { upSinceMs, roundTripMs } = watch.liveness;
    if (this.path.pairing.protocol !== "tcp") return;
    stallCheck.review(watch.isConnected ? watch.connectedMs : undefined, roundTripMs, nowMs);
    if (upSinceMs === undefined || !isSpare || !watch.liveness.isReturning(nowMs)) return;
    const way = { wan: this.uplink(uplinks)?.number, address: this.placement.place?.address };
    stallCheck.begin(way, upSinceMs, (onAnswer) => watch.sendFullSize(onAnswer), nowMs);
  }

  /** A server answers by the WAN that it was reached on. */
  uplink({ all }: Uplinks): Uplink | undefined {
    const { tunnel } = this;
    if (this.path.pairing.role === "Client") return all.find(({ number }) => number === this.placement.place?.wan);
    const reachedAt: Address | undefined = tunnel.state === "connected" ? tunnel.localAddress : undefined;
    return all.find(({ wan, addresses }) => !wan || (reachedAt && addresses.includes(reachedAt)));
  }

  /**
   * The first path has the best WAN and the server's first address, the second the next of each, so that one is up
   * whichever WAN fails. A stock peer sends on every path, so there all keep to the best WAN. A `detour` comes before both.
   */
  choices(
    { online, doubted }: Uplinks,
    isStock: boolean,
    peerReturns: number | undefined,
    detour: Way | undefined,
  ): Choices {
    const { id, pairing } = this.path;
    return {
      online: withFirst(startingAt(online, isStock ? 0 : id), detour?.wan),
      doubted,
      addresses: withFirst(startingAt(pairing.addresses, id), detour?.address),
      isDetour: detour?.address !== undefined && pairing.addresses.includes(detour.address),
      isPartial: pairing.hosts.some((host) => isIP(host) === 0),
      peerReturns,
    };
  }

  /** This end's verdict. It never repeats the peer's, or the two would hold each other down. */
  ownStanding(nowMs: number): Standing {
    const { watch } = this;
    if (!watch.isUp) return "down";
    if (this.isLeaving) return "leaving";
    if (watch.quality.fault || watch.narrowness.isBelowLeast) return "poor";
    return watch.liveness.isReturning(nowMs) ? "returning" : "good";
  }

  /** The two ends do not find a new tunnel up at the same moment, and the later must not take it from the earlier. */
  reportedStanding(nowMs: number): Standing {
    const { isConnected, isUp, connectedMs } = this.watch;
    return isConnected && !isUp && nowMs - connectedMs < risingMs ? "returning" : this.ownStanding(nowMs);
  }

  standing(nowMs: number): Standing {
    const [own, told = "good"] = [this.ownStanding(nowMs), this.told?.standing];
    return standings.indexOf(told) > standings.indexOf(own) ? told : own;
  }

  /** A new tunnel answers probes before the peer's daemon has found it up. Its word of "down" is then no failure. */
  hasFailed(nowMs: number): boolean {
    const isNewToPeer = this.isRising(nowMs) && this.goodAtPeerMs < this.watch.connectedMs;
    const standing = isNewToPeer ? this.ownStanding(nowMs) : this.standing(nowMs);
    return ["down", "poor"].includes(standing) || this.isAvoidedAtEitherEnd;
  }

  restart(nowMs: number): void {
    this.isRestarting = true;
    this.watch.connect(undefined, nowMs);
  }
}
