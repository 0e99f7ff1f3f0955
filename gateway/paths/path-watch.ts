import { KernelError } from "../../native/errors/failure.ts";
import type { PacketCounts } from "../../native/netlink/counters.ts";
import type { ClassStats } from "../../tc/stats.ts";
import type { PathOptions } from "../settings/paths.ts";
import type { Path } from "../slices/model.ts";
import { Liveness, type Probe } from "./liveness.ts";
import { LossRecord } from "./loss-record.ts";
import type { Trial } from "./mtu-search.ts";
import { MtuWatch } from "./mtu-watch.ts";
import { Narrowness } from "./narrowness.ts";
import { PathQuality } from "./path-quality.ts";
import { ProbeLine } from "./probe-line.ts";
import { ProbeLoss, type SentProbe } from "./probe-loss.ts";
import { TcpLoss } from "./tcp-loss.ts";

/** For a path whose return is being judged. */
const judgingIntervalMs = 200;
/** How long full pace lasts after something has happened. */
const hurryMs = 400;
/** A tick that comes just too soon must not put a probe off until the next. */
const earlyMs = 5;
const loadHoldMs = 1000;
const queueReadIntervalMs = 250;
/** A loss is only known some time after the full queue that caused it. */
const queueHoldMs = 500;

export type QueueState = Pick<ClassStats, "drops" | "backlogBytes">;

export interface WatchHost {
  /** What to tell the peer with each probe. */
  payload(): Buffer;
  onPayload(payload: Buffer): void;
  /** The path has come up, or its MTU has been measured. */
  onNews(): void;
  isPeerLoaded(): boolean;
  /** All of ours that the path's probes pass, summed. */
  queues(): QueueState;
  /** That of the tunnel's socket. */
  socketMark(): number;
}

/** Probes one path at the pace that its state calls for, and keeps what the probes show. */
export class PathWatch {
  readonly liveness = new Liveness();
  quality = new PathQuality();
  /** These two outlast a reconnection, which does not mend the line. */
  loss = new LossRecord();
  narrowness = new Narrowness();
  readonly mtu = new MtuWatch();
  connectedMs = 0;
  private line: ProbeLine | undefined;
  private probedMs = -Infinity;
  private hurryUntilMs = 0;
  private load = { drops: 0, untilMs: 0 };
  private queuesReadMs = -Infinity;
  private examineUntilMs = 0;
  private queueFullMs = -Infinity;
  private readonly probeLoss = new ProbeLoss();
  private tcpLoss = new TcpLoss();

  constructor(
    public path: Path,
    public options: PathOptions,
    private readonly host: WatchHost,
  ) {}

  get isConnected(): boolean {
    return this.line !== undefined;
  }

  get isUp(): boolean {
    return this.liveness.upSinceMs !== undefined;
  }

  isBusy(nowMs: number): boolean {
    return this.line?.traffic.isBusy(nowMs) ?? false;
  }

  isSwamped(nowMs: number): boolean {
    return this.line?.traffic.isSwamped(nowMs) ?? false;
  }

  isLoaded(nowMs: number): boolean {
    return nowMs < this.load.untilMs;
  }

  /** `deviceIndex` is undefined while the tunnel is not connected. */
  connect(deviceIndex: number | undefined, nowMs: number): void {
    if (deviceIndex === this.line?.deviceIndex) return;
    this.line?.close();
    this.line = undefined;
    this.fall(nowMs, false);
    if (deviceIndex === undefined) return;
    try {
      this.line = new ProbeLine(this.path, deviceIndex, { onArrival: (atMs, payload) => this.hear(atMs, payload) });
      [this.connectedMs, this.probedMs, this.quality] = [nowMs, -Infinity, new PathQuality()];
      this.tcpLoss = new TcpLoss();
    } catch (error) {
      // The device went since it was listed, and the event that says so is on its way.
      if (!(error instanceof KernelError)) throw error;
    }
  }

  fall(nowMs: number, isFault: boolean): void {
    this.liveness.fall(nowMs, this.options, isFault);
    this.mtu.forget();
    this.probeLoss.forget();
    this.hurry(nowMs);
  }

  /** The path has been placed anew, perhaps where it was. */
  move(nowMs: number, wanRoundTripMs: number): void {
    this.liveness.move(nowMs, this.options, wanRoundTripMs);
    this.quality = new PathQuality();
    this.mtu.forget();
    this.probeLoss.forget();
    this.hurry(nowMs, true);
  }

  /** The path runs by another WAN or address, for which no verdict on its loss or MTU holds. */
  forgetVerdicts(): void {
    this.loss = new LossRecord();
    this.narrowness = new Narrowness();
    this.mtu.forget();
  }

  /** Probes at twice the full pace for a moment, as telling a few percent of loss from none takes hundreds. */
  examine(nowMs: number): void {
    this.examineUntilMs = nowMs + hurryMs;
    this.hurry(nowMs);
  }

  hurry(nowMs: number, atOnce: boolean = false): void {
    this.hurryUntilMs = nowMs + hurryMs;
    if (atOnce) this.probedMs = -Infinity;
  }

  /** Takes in all that has arrived before it judges, so a stall of this process is not read as silence. */
  observe(counts: ReadonlyMap<number, PacketCounts>, nowMs: number, isVouchedFor: boolean): void {
    this.line?.read(counts.get(this.line.deviceIndex), nowMs);
    if (this.isSwamped(nowMs)) this.load.untilMs = nowMs + loadHoldMs;
    this.noticeDrops(nowMs);
    if (this.liveness.hasFailed(nowMs, this.options, () => isVouchedFor || this.isOverloaded(nowMs)))
      this.fall(nowMs, true);
  }

  /** Sends what is due. */
  probe(nowMs: number, isMetered: boolean): void {
    const { line } = this;
    if (!line) return;
    if (nowMs + earlyMs >= this.probedMs + this.intervalMs(nowMs, isMetered)) {
      this.probedMs = nowMs;
      if (nowMs < this.examineUntilMs) this.send(line);
      this.ask(line);
    }
    if (this.isMtuDue(nowMs, isMetered)) void this.measureMtu(line, nowMs);
  }

  sendFullSize(onAnswer: () => void): void {
    this.line?.sendSized(this.path.mtu, onAnswer);
  }

  /** A verdict may be near. */
  isOwed(nowMs: number): boolean {
    return this.isUp && this.liveness.isOwed(nowMs);
  }

  /** It is up, and nothing but probes has passed since it was last observed. */
  isQuiet(counts: ReadonlyMap<number, PacketCounts>, nowMs: number): boolean {
    const own = this.line && counts.get(this.line.deviceIndex);
    return own !== undefined && this.isUp && !this.isUrgent(nowMs) && (this.line?.traffic.surplusIn(own) ?? 1) <= 0;
  }

  isUrgent(nowMs: number): boolean {
    const { liveness } = this;
    const isUncertain = this.isUp ? this.isOwed(nowMs) || this.isBusy(nowMs) : liveness.isStirring(nowMs);
    return this.isConnected && (isUncertain || nowMs < this.hurryUntilMs);
  }

  private intervalMs(nowMs: number, isMetered: boolean): number {
    const { probeIntervalMs, idleIntervalMs, meteredIntervalMs } = this.options;
    if (this.isUrgent(nowMs)) return probeIntervalMs;
    const isReturning = this.isUp && this.liveness.isReturning(nowMs);
    const isPoor = this.quality.fault !== undefined || this.loss.fault?.comparison === "worse";
    const isJudged = isReturning || (this.isUp && !isMetered && isPoor);
    return Math.max(probeIntervalMs, isJudged ? judgingIntervalMs : isMetered ? meteredIntervalMs : idleIntervalMs);
  }

  private hear(atMs: number, payload: Buffer | undefined): void {
    this.liveness.hear(atMs);
    if (payload) this.host.onPayload(payload);
  }

  /** Sends a probe that counts towards the path's loss. */
  private send(line: ProbeLine, onAnswer?: () => void): void {
    const probe: SentProbe = {
      sentMs: performance.now(),
      isAnswered: false,
      cancel: line.send(this.host.payload(), () => {
        probe.isAnswered = true;
        onAnswer?.();
        this.recordLoss(probe, performance.now());
      }),
    };
    this.probeLoss.add(probe);
  }

  /** Sends a probe that also tells whether the path works. */
  private ask(line: ProbeLine): void {
    let isAwaited = true;
    const probe: Probe = { sentMs: performance.now(), cancel: () => (isAwaited = false) };
    this.send(line, () => isAwaited && this.onAnswer(probe));
    this.liveness.ask(probe);
  }

  private onAnswer(probe: Probe): void {
    const { liveness, quality, options } = this;
    const [nowMs, wasUp] = [performance.now(), this.isUp];
    const lost = liveness.answer(probe, nowMs);
    const roundTripMs = nowMs - probe.sentMs;
    quality.observe(roundTripMs, liveness.roundTripMs, this.line?.traffic.isHeavy ?? false);
    const blamed = lost > 0 && !this.isOverloaded(nowMs) ? lost : 0;
    for (let count = 0; count < blamed; count++) quality.add(undefined, options.quality);
    const isSlow = roundTripMs > (options.quality.recovery.latencyMs ?? Infinity);
    if (!isSlow || !this.isCongested(nowMs)) quality.add(roundTripMs, options.quality);
    if (this.isUp !== wasUp) this.host.onNews();
  }

  private recordLoss(answered: SentProbe, nowMs: number): void {
    const { path, packetsPerSecond, loss } = this;
    const { protocol } = path.pairing;
    if (this.line?.traffic.isHeavy && this.quality.isQueueFull(packetsPerSecond, protocol)) this.queueFullMs = nowMs;
    const probes = this.probeLoss.settle(answered);
    const tally = protocol === "tcp" ? this.tcpLoss.read(path, this.host.socketMark(), nowMs) : probes;
    if (!tally || !this.isUp || nowMs - this.queueFullMs < queueHoldMs) return;
    // Reading our queues takes two requests, which only a loss is worth.
    const isShaped = tally.lost > 0 ? this.isCongested(nowMs) : this.isLoaded(nowMs) || this.host.isPeerLoaded();
    if (!isShaped && !loss.isRateLimited(packetsPerSecond, nowMs)) loss.add(tally, packetsPerSecond, nowMs);
  }

  private get packetsPerSecond(): number {
    return this.line?.traffic.packetsPerSecond ?? 0;
  }

  /** Our queues can drop the answers to the peer's probes and none of our own probes. The peer must be told even then. */
  private noticeDrops(nowMs: number): void {
    if (!this.line?.traffic.isHeavy || nowMs < this.queuesReadMs + queueReadIntervalMs) return;
    this.queuesReadMs = nowMs;
    const { drops } = this.host.queues();
    if (drops > this.load.drops) this.load.untilMs = nowMs + loadHoldMs;
    this.load.drops = drops;
  }

  /** Whether an end's own shaping holds the probes up. Delay that comes of that would be the same on any other path. */
  private isCongested(nowMs: number): boolean {
    const { drops, backlogBytes } = this.host.queues();
    if (drops > this.load.drops || backlogBytes > 0) this.load.untilMs = nowMs + loadHoldMs;
    this.load.drops = drops;
    return this.isLoaded(nowMs) || this.host.isPeerLoaded();
  }

  /** For loss, a queue anywhere on the way will do, if the slice's own traffic is enough to have filled it. */
  private isOverloaded(nowMs: number): boolean {
    const isQueueing = this.line?.traffic.isHeavy === true && this.quality.isQueueing(this.liveness.roundTripMs);
    return this.isCongested(nowMs) || isQueueing || this.loss.isRateLimited(this.packetsPerSecond, nowMs);
  }

  private isMtuDue(nowMs: number, isMetered: boolean): boolean {
    // In a TCP tunnel, a packet that is too large would hold up all that follow it.
    if (!this.isUp || this.path.pairing.protocol === "tcp") return false;
    return this.mtu.isDue(
      nowMs,
      this.isBusy(nowMs) || this.narrowness.mtu !== undefined,
      isMetered && !this.isBusy(nowMs),
    );
  }

  private async measureMtu(line: ProbeLine, startMs: number): Promise<void> {
    const trial: Trial = async (bytes) => {
      const { large, small } = await line.compare(bytes, this.liveness.roundTrip.timeoutMs);
      if (large) return "passed";
      return small && !this.isOverloaded(performance.now()) ? "lost" : "unclear";
    };
    if (await this.mtu.measure(trial, this.path.mtu, startMs)) this.host.onNews();
  }
}
