import type { PacketCounts } from "../../native/netlink/counters.ts";
import { KernelError } from "../../native/values/failure.ts";
import type { ClassStats } from "../../tc/stats.ts";
import type { Path } from "../slices/model.ts";
import { Liveness, type Probe } from "./liveness.ts";
import { searchMtu } from "./mtu-search.ts";
import type { PathOptions } from "./options.ts";
import { PathQuality } from "./path-quality.ts";
import { ProbeLine } from "./probe-line.ts";

/** For a path whose return is being judged. */
const judgingIntervalMs = 200;
/** How long full pace lasts after something has happened. */
const hurryMs = 400;
/** A tick that comes just too soon must not put a probe off until the next. */
const earlyMs = 5;
const loadHoldMs = 1000;
/** While a path carries traffic. An idle one is measured only when it comes up or moves. */
const mtuIntervalMs = 15_000;

export type QueueState = Pick<ClassStats, "drops" | "backlogBytes">;

export interface WatchHost {
  /** What to tell the peer with each probe. */
  payload(): Buffer;
  onPayload(payload: Buffer): void;
  /** The path has come up, or its MTU has changed. */
  onNews(): void;
  isPeerLoaded(): boolean;
  /** All of ours that the path's probes pass, summed. */
  queues(): QueueState;
}

/** Probes one path at the pace that its state calls for, and keeps what the probes show. */
export class PathWatch {
  readonly liveness = new Liveness();
  quality = new PathQuality();
  /** Undefined until a search has ended. */
  foundMtu: number | undefined;
  connectedMs = 0;
  private line: ProbeLine | undefined;
  private probedMs = -Infinity;
  private hurryUntilMs = 0;
  private load = { drops: 0, untilMs: 0 };
  private mtuSearch: { startMs: number; isSettled: boolean; isRunning: boolean } | undefined;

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
    } catch (error) {
      // The device went since it was listed, and the event that says so is on its way.
      if (!(error instanceof KernelError)) throw error;
    }
  }

  fall(nowMs: number, isFault: boolean): void {
    this.liveness.fall(nowMs, this.options, isFault);
    this.mtuSearch = undefined;
    this.hurry(nowMs);
  }

  /** Nothing that was learnt of the path holds for its new way. */
  move(nowMs: number, wanRoundTripMs: number): void {
    this.liveness.move(nowMs, this.options, wanRoundTripMs);
    [this.quality, this.mtuSearch] = [new PathQuality(), undefined];
    this.hurry(nowMs, true);
  }

  hurry(nowMs: number, atOnce: boolean = false): void {
    this.hurryUntilMs = nowMs + hurryMs;
    if (atOnce) this.probedMs = -Infinity;
  }

  /** Takes in all that has arrived before it judges, so a stall of this process is not read as silence. */
  observe(counts: ReadonlyMap<number, PacketCounts>, nowMs: number, isVouchedFor: boolean): void {
    this.line?.read(counts.get(this.line.deviceIndex), nowMs);
    if (this.isSwamped(nowMs)) this.load.untilMs = nowMs + loadHoldMs;
    if (this.liveness.hasFailed(nowMs, this.options, () => isVouchedFor || this.isOverloaded(nowMs)))
      this.fall(nowMs, true);
  }

  /** Sends what is due. */
  probe(nowMs: number, isMetered: boolean): void {
    const { line } = this;
    if (!line) return;
    if (nowMs + earlyMs >= this.probedMs + this.intervalMs(nowMs, isMetered)) {
      this.probedMs = nowMs;
      const probe: Probe = {
        sentMs: performance.now(),
        cancel: line.send(this.host.payload(), () => this.onAnswer(probe)),
      };
      this.liveness.ask(probe);
    }
    if (this.isMtuDue(nowMs)) void this.measureMtu(line, nowMs);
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
    const isJudged = isReturning || (this.isUp && !isMetered && this.quality.fault !== undefined);
    return Math.max(probeIntervalMs, isJudged ? judgingIntervalMs : isMetered ? meteredIntervalMs : idleIntervalMs);
  }

  private hear(atMs: number, payload: Buffer | undefined): void {
    this.liveness.hear(atMs);
    if (payload) this.host.onPayload(payload);
  }

  private onAnswer(probe: Probe): void {
    const { liveness, quality, options } = this;
    const [nowMs, wasUp] = [performance.now(), this.isUp];
    const lost = liveness.answer(probe, nowMs);
    quality.observe(liveness.roundTripMs, this.line?.traffic.isHeavy ?? false);
    const blamed = lost > 0 && !this.isOverloaded(nowMs) ? lost : 0;
    for (let count = 0; count < blamed; count++) quality.add(undefined, options.quality);
    const roundTripMs = nowMs - probe.sentMs;
    const isSlow = roundTripMs > (options.quality.recovery.latencyMs ?? Infinity);
    if (!isSlow || !this.isCongested(nowMs)) quality.add(roundTripMs, options.quality);
    if (this.isUp !== wasUp) this.host.onNews();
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
    return this.isCongested(nowMs) || isQueueing;
  }

  private isMtuDue(nowMs: number): boolean {
    const search = this.mtuSearch;
    // In a TCP tunnel, a packet that is too large would hold up all that follow it.
    if (!this.isUp || this.path.pairing.protocol === "tcp") return false;
    if (!search) return true;
    return !search.isRunning && nowMs - search.startMs > mtuIntervalMs && (!search.isSettled || this.isBusy(nowMs));
  }

  private async measureMtu(line: ProbeLine, startMs: number): Promise<void> {
    const search = (this.mtuSearch = { startMs, isSettled: false as boolean, isRunning: true as boolean });
    const found = await searchMtu(
      async (bytes) => {
        if (search !== this.mtuSearch) return "unclear";
        const { large, small } = await line.compare(bytes, this.liveness.roundTrip.timeoutMs);
        if (large) return "passed";
        return small && !this.isOverloaded(performance.now()) ? "lost" : "unclear";
      },
      this.path.mtu,
      this.foundMtu ?? this.path.mtu,
    );
    [search.isSettled, search.isRunning] = [found !== undefined, false];
    if (search !== this.mtuSearch || found === undefined || found === this.foundMtu) return;
    this.foundMtu = found;
    this.host.onNews();
  }
}
