import type { PathOptions } from "../settings/paths.ts";
import type { Path } from "../slices/model.ts";
import { Liveness, type Probe } from "./liveness.ts";
import { LossRecord } from "./loss-record.ts";
import { MtuWatch, type SendTrial } from "./mtu-watch.ts";
import { MtuVerdict } from "./mtu-verdict.ts";
import { PathQuality } from "./path-quality.ts";
import type { DeviceCounts, PathPorts, QueueState } from "./ports.ts";
import { ProbeChannel } from "./probe-channel.ts";
import { ProbeLoss, type SentProbe } from "./probe-loss.ts";
import { TcpLoss } from "./tcp-loss.ts";
import type { Uplink } from "./uplinks.ts";

/** For a path whose return is being judged. */
const judgingIntervalMs = 200;
/** How long full pace lasts after something has happened. */
const hurryMs = 400;
/** A tick that comes just too soon must not put a probe off until the next. */
const earlyMs = 5;
/** Idle paths are probed together, in groups that take turns. A larger group would add to its own round trips. */
const idleGroups = { paths: 16, apartMs: 100 } as const;
const loadHoldMs = 1000;
/** The engine tells its count of copies only once a second. */
const copiesHoldMs = 3000;
const queueReadIntervalMs = 250;
/** A loss is only known some time after the full queue that caused it. */
const queueHoldMs = 500;
/** On a metered path, how many packets of traffic this end sends for each probe, and for each MTU search. */
const meteredPackets = { probe: 3, mtuSearch: 300 } as const;

export interface WatchHost {
  /** What to tell the peer with each probe. */
  payload(): Buffer;
  onPayload(payload: Buffer): void;
  /** The path has come up, or its MTU has been measured. */
  onChange(): void;
  isPeerLoaded(): boolean;
  uplink(): Uplink | undefined;
}

/** Probes one path at the pace that its state calls for, and keeps what the probes show. */
export class PathWatch {
  readonly liveness = new Liveness();
  quality = new PathQuality();
  /** These two outlast a reconnection, as that does not mend the underlay. */
  loss = new LossRecord();
  mtuVerdict = new MtuVerdict();
  readonly mtu = new MtuWatch();
  connectedMs = 0;
  /** At either end. */
  isMetered = false;
  private channel: ProbeChannel | undefined;
  private probedMs = -Infinity;
  /** `sentPackets` at the last probe, and at the last MTU search. */
  private sentAt = { probe: 0, mtuSearch: 0 };
  /** When the next probe is due, unless something happens. */
  private restUntilMs = 0;
  private hurryUntilMs = 0;
  private load = { drops: 0, untilMs: 0 };
  private readonly copies = { count: 0, untilMs: 0 };
  private queuesReadMs = -Infinity;
  private examineUntilMs = 0;
  private queueFullMs = -Infinity;
  private readonly probeLoss = new ProbeLoss();
  private tcpLoss = new TcpLoss();

  constructor(
    public path: Path,
    public options: PathOptions,
    private readonly ports: Pick<PathPorts, "clock" | "probes" | "counters">,
    private readonly host: WatchHost,
  ) {}

  get isConnected(): boolean {
    return this.channel !== undefined;
  }

  get isUp(): boolean {
    return this.liveness.upSinceMs !== undefined;
  }

  get isHeavy(): boolean {
    return this.channel?.traffic.isHeavy ?? false;
  }

  isBusy(nowMs: number): boolean {
    return this.channel?.traffic.isBusy(nowMs) ?? false;
  }

  /** Its traffic is worth probes at full pace. On a metered path, stray packets are not. */
  isInDemand(nowMs: number): boolean {
    return this.isMetered ? (this.channel?.traffic.isSteady(nowMs) ?? false) : this.isBusy(nowMs);
  }

  isSwamped(nowMs: number): boolean {
    return this.channel?.traffic.isSwamped(nowMs) ?? false;
  }

  /** This host's own shaping or engine has lately held up or dropped the path's packets. */
  isLoaded(nowMs: number): boolean {
    return nowMs < this.load.untilMs;
  }

  expectLoad(nowMs: number): void {
    this.load.untilMs = nowMs + loadHoldMs;
  }

  /** Starts or stops probing. `deviceIndex` is undefined while the tunnel is not connected. */
  connect(deviceIndex: number | undefined, nowMs: number): void {
    if (deviceIndex === this.channel?.deviceIndex) return;
    this.channel?.close();
    this.channel = undefined;
    this.markDown(nowMs, false);
    if (deviceIndex === undefined) return;
    this.channel = ProbeChannel.open(this.path, deviceIndex, this.ports, (atMs, payload) => this.hear(atMs, payload));
    // If the device went since it was listed, the event that says so is on its way.
    if (!this.channel) return;
    this.connectedMs = nowMs;
    this.probedMs = -Infinity;
    this.sentAt = { probe: 0, mtuSearch: 0 };
    this.quality = new PathQuality();
    this.tcpLoss = new TcpLoss();
  }

  /** `isFault` is false for a tunnel that was ended in good order. */
  markDown(nowMs: number, isFault: boolean): void {
    this.liveness.markDown(nowMs, this.options, isFault);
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
    this.mtuVerdict = new MtuVerdict();
    this.mtu.forget();
  }

  /** Probes at twice the full pace for a moment, as telling a few percent of loss from none takes hundreds. */
  examine(nowMs: number): void {
    this.examineUntilMs = nowMs + hurryMs;
    this.hurry(nowMs);
  }

  /** Probes at full pace for a moment. With `atOnce`, the next probe does not wait for its interval. */
  hurry(nowMs: number, atOnce: boolean = false): void {
    this.hurryUntilMs = nowMs + hurryMs;
    if (atOnce) this.probedMs = -Infinity;
  }

  /**
   * Marks the path down if it has failed. It first takes in all that has arrived, so a stall of this process is not
   * read as silence. `isUpAtPeer`: the peer reports that it hears us, which excuses missing answers.
   */
  observe(counts: DeviceCounts, nowMs: number, isUpAtPeer: boolean): void {
    this.takeIn(counts, nowMs);
    if (this.liveness.hasFailed(nowMs, this.options, () => isUpAtPeer || this.isOverloaded(nowMs)))
      this.markDown(nowMs, true);
  }

  /** Reads the probes' socket, the counters and the queues. It gives no verdict, and may be called again with the same counts. */
  takeIn(counts: DeviceCounts, nowMs: number): void {
    this.channel?.read(counts.get(this.channel.deviceIndex), nowMs);
    if (this.isSwamped(nowMs)) this.expectLoad(nowMs);
    this.noticeDrops(nowMs);
  }

  /** It is up, `observe` would leave it so, and it has no load, loss or other fault to judge or to tell the peer. */
  isSound(nowMs: number): boolean {
    const { quality, loss, mtu, liveness } = this;
    if (!this.isUp || this.isLoaded(nowMs) || quality.fault || loss.suspected || loss.fault || mtu.isInDoubt)
      return false;
    return !liveness.hasFailed(nowMs, this.options, () => false);
  }

  /** Sends what is due. `slowing` multiplies the shortest interval. */
  probe(nowMs: number, slowing: number): void {
    const { channel } = this;
    if (!channel) return;
    if (nowMs >= this.probeDueMs(this.intervalMs(nowMs, slowing))) {
      this.probedMs = nowMs;
      this.sentAt.probe = this.sentPackets;
      if (nowMs < this.examineUntilMs) this.sendLossProbe(channel);
      this.sendLivenessProbe(channel);
    }
    this.restUntilMs = this.probeDueMs(this.intervalMs(nowMs, slowing));
    if (this.isMtuDue(nowMs)) this.measureMtu(channel, nowMs);
  }

  /** Takes in how many copies the tunnel has carried in all. While that grows, the path's MTU is watched. */
  countCopies(count: number, nowMs: number): void {
    if (count > this.copies.count) this.copies.untilMs = nowMs + copiesHoldMs;
    this.copies.count = count;
  }

  sendFullSize(onAnswer: () => void): void {
    this.channel?.sendSized(this.path.mtu, onAnswer);
  }

  /** It is up, and may be about to go down. */
  isAnswerOverdue(nowMs: number): boolean {
    return this.isUp && this.liveness.isAnswerOverdue(nowMs);
  }

  /** It is up, no probe is due, and nothing but probes has passed since it was last observed. */
  isQuiet(counts: DeviceCounts, nowMs: number): boolean {
    if (nowMs >= this.restUntilMs) return false;
    const own = this.channel && counts.get(this.channel.deviceIndex);
    return own !== undefined && this.isUp && !this.isUrgent(nowMs) && (this.channel?.traffic.surplusIn(own) ?? 1) <= 0;
  }

  /** It is probed at full pace. */
  isUrgent(nowMs: number): boolean {
    const { liveness } = this;
    const isUncertain = this.isUp
      ? this.isAnswerOverdue(nowMs) || this.isInDemand(nowMs)
      : liveness.isHeardWhileDown(nowMs);
    return this.isConnected && (isUncertain || nowMs < this.hurryUntilMs);
  }

  private probeDueMs(intervalMs: number): number {
    if (intervalMs !== this.options.idleIntervalMs) return this.probedMs + intervalMs - earlyMs;
    const offsetMs = Math.floor(this.path.number / idleGroups.paths) * idleGroups.apartMs;
    return this.ports.clock.nextBeatMs(this.probedMs + earlyMs, intervalMs, offsetMs) - earlyMs;
  }

  private intervalMs(nowMs: number, slowing: number): number {
    const { isMetered } = this;
    const { idleIntervalMs, meteredIntervalMs } = this.options;
    // A path that is coming up must do so before it is reported down.
    const probeIntervalMs = this.options.probeIntervalMs * (this.liveness.isHeardWhileDown(nowMs) ? 1 : slowing);
    if (this.isUrgent(nowMs) || (isMetered && this.hasEarned("probe"))) return probeIntervalMs;
    const isReturning = this.isUp && this.liveness.isReturning(nowMs);
    const isPoor = this.quality.fault !== undefined || this.loss.fault?.comparison === "worse";
    const isJudged = isReturning || (this.isUp && !isMetered && isPoor);
    return Math.max(probeIntervalMs, isJudged ? judgingIntervalMs : isMetered ? meteredIntervalMs : idleIntervalMs);
  }

  private get sentPackets(): number {
    return this.channel?.traffic.sentPackets ?? 0;
  }

  /** Whether a metered path has carried enough since the last of these for the next. */
  private hasEarned(what: keyof typeof meteredPackets): boolean {
    return this.sentPackets - this.sentAt[what] >= meteredPackets[what];
  }

  private hear(atMs: number, payload: Buffer | undefined): void {
    this.liveness.hear(atMs);
    if (payload) this.host.onPayload(payload);
  }

  /** Sends a probe that counts towards the path's loss. */
  private sendLossProbe(channel: ProbeChannel, onAnswer?: () => void): void {
    const probe: SentProbe = {
      sentMs: this.ports.clock.nowMs(),
      isAnswered: false,
      cancel: channel.send(this.host.payload(), () => {
        probe.isAnswered = true;
        onAnswer?.();
        this.recordLoss(probe, this.ports.clock.nowMs());
      }),
    };
    this.probeLoss.add(probe);
  }

  /** Sends a probe that also tells whether the path works. */
  private sendLivenessProbe(channel: ProbeChannel): void {
    let isAwaited = true;
    const probe: Probe = { sentMs: this.ports.clock.nowMs(), cancel: () => (isAwaited = false) };
    this.sendLossProbe(channel, () => isAwaited && this.onAnswer(probe));
    this.liveness.expect(probe);
  }

  private onAnswer(probe: Probe): void {
    const { liveness, quality, options } = this;
    const nowMs = this.ports.clock.nowMs();
    const wasUp = this.isUp;
    const lost = liveness.answer(probe, nowMs);
    const roundTripMs = nowMs - probe.sentMs;
    quality.observe(roundTripMs, liveness.roundTripMs, this.channel?.traffic.isHeavy ?? false);
    const blamed = lost > 0 && !this.isOverloaded(nowMs) ? lost : 0;
    for (let index = 0; index < blamed; index++) quality.add(undefined, options.quality);
    const isSlow = roundTripMs > (options.quality.recovery.latencyMs ?? Infinity);
    if (!isSlow || !this.isCongested(nowMs)) quality.add(roundTripMs, options.quality);
    if (this.isUp !== wasUp) this.host.onChange();
  }

  /** Adds to the loss record what an answer settles, unless the slice's own load explains it. */
  private recordLoss(answered: SentProbe, nowMs: number): void {
    const { path, packetsPerSecond, loss } = this;
    const { protocol } = path.pairing;
    if (this.channel?.traffic.isHeavy && this.quality.isQueueFull(packetsPerSecond, protocol)) this.queueFullMs = nowMs;
    const probes = this.probeLoss.settle(answered);
    const count = protocol === "tcp" ? this.tcpLoss.read(path, this.ports.counters, nowMs) : probes;
    if (!count || !this.isUp || nowMs - this.queueFullMs < queueHoldMs) return;
    // Reading our queues takes two requests, which only a loss is worth.
    const isShaped = count.lost > 0 ? this.isCongested(nowMs) : this.isLoaded(nowMs) || this.host.isPeerLoaded();
    if (!isShaped && !loss.isRateLimited(packetsPerSecond, nowMs)) loss.add(count, packetsPerSecond, nowMs);
  }

  private get packetsPerSecond(): number {
    return this.channel?.traffic.packetsPerSecond ?? 0;
  }

  private readQueues(): QueueState {
    return this.ports.counters.queues(this.path, this.host.uplink());
  }

  /**
   * Marks the path as loaded while our queues drop packets under heavy traffic. They may drop our answers to the peer's
   * probes and none of our own probes, and the peer must still be told that load is the cause.
   */
  private noticeDrops(nowMs: number): void {
    if (!this.channel?.traffic.isHeavy || nowMs < this.queuesReadMs + queueReadIntervalMs) return;
    this.queuesReadMs = nowMs;
    const { drops } = this.readQueues();
    if (drops > this.load.drops) this.load.untilMs = nowMs + loadHoldMs;
    this.load.drops = drops;
  }

  /** Whether an end's own shaping holds the probes up. Delay that comes of that would be the same on any other path. */
  private isCongested(nowMs: number): boolean {
    const { drops, backlogBytes } = this.readQueues();
    if (drops > this.load.drops || backlogBytes > 0) this.load.untilMs = nowMs + loadHoldMs;
    this.load.drops = drops;
    return this.isLoaded(nowMs) || this.host.isPeerLoaded();
  }

  /** Whether the slice's own load explains a loss: it fills a queue at either end or in between, or meets a policer. */
  private isOverloaded(nowMs: number): boolean {
    const isQueueing = this.channel?.traffic.isHeavy === true && this.quality.isQueueing(this.liveness.roundTripMs);
    return this.isCongested(nowMs) || isQueueing || this.loss.isRateLimited(this.packetsPerSecond, nowMs);
  }

  private isMtuDue(nowMs: number): boolean {
    // In a TCP tunnel, a packet that is too large would hold up all that follow it.
    if (!this.isUp || this.path.pairing.protocol === "tcp") return false;
    return this.mtu.isDue(
      nowMs,
      this.isBusy(nowMs) || nowMs < this.copies.untilMs || this.mtuVerdict.narrowMtu !== undefined,
      this.isMetered && !this.hasEarned("mtuSearch"),
    );
  }

  private measureMtu(channel: ProbeChannel, startMs: number): void {
    this.sentAt.mtuSearch = this.sentPackets;
    const sendTrial: SendTrial = (bytes, onOutcome) =>
      channel.sendPair(bytes, this.liveness.roundTrip.timeoutMs, ({ large, small }) => {
        if (large) onOutcome("passed");
        else onOutcome(small && !this.isOverloaded(this.ports.clock.nowMs()) ? "lost" : "unclear");
      });
    this.mtu.measure(sendTrial, this.path.mtu, startMs, () => this.host.onChange());
  }
}
