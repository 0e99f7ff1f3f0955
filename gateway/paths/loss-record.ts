import { isLossy, lossShare, type LossCount } from "./loss-statistics.ts";
import { FlapDamping } from "./flap-damping.ts";

/** Suspicion grows while a path loses more than this share, and credit while it loses less (two CUSUM tests). */
const toleratedShare = 0.015;
/** A sample that has shown nothing by this size ends, and an idle path then rests from being probed faster. */
const longestSample = 2400;
const restMs = 10 * 60_000;
/** In packets. A path that still loses 3 % earns this much about once in hours. */
const creditToRecover = 300;
/** From here on, a recovery is likely enough to be worth probing for. */
const promisingCredit = 50;
/** A slice that sends fewer packets a second is not taken to have run into a rate limit. */
const leastLimitedRate = 200;
const rateLimitMemoryMs = 15 * 60_000;

export interface LossFault {
  share: number;
  /** `worse` than another path; `alone`, with no path to compare it with; or `like` the others, as far as is known. */
  comparison: "worse" | "alone" | "like";
}

/** All since the loss that raised a suspicion. */
interface Sample extends LossCount {
  suspicion: number;
  /** The other paths' totals when it began. */
  starts: WeakMap<LossRecord, LossCount>;
}

/** One path's loss over a longer time than its quality window, which is too short to tell 3 % from none. */
export class LossRecord {
  fault: LossFault | undefined;
  private sample: Sample | undefined;
  private readonly total: LossCount = { sent: 0, lost: 0 };
  private credit = 0;
  private restUntilMs = 0;
  private readonly damping = new FlapDamping(16);
  /** The slice's packet rate when the fault was found. It is forgotten at the first loss under a much lower one. */
  private faultRate: number | undefined;
  private rateLimit = { packetsPerSecond: Infinity, untilMs: 0 };

  /** Present while the path is suspected. */
  get suspected(): LossCount | undefined {
    return this.sample;
  }

  get isRecovering(): boolean {
    return this.fault !== undefined && this.credit >= promisingCredit;
  }

  isResting(nowMs: number): boolean {
    return nowMs < this.restUntilMs;
  }

  /** Whether such a load has caused loss before. A policer drops without a queue, so no delay gives it away. */
  isRateLimited(packetsPerSecond: number, nowMs: number): boolean {
    return nowMs < this.rateLimit.untilMs && packetsPerSecond >= this.rateLimit.packetsPerSecond;
  }

  /** What another path has sent and lost during this one's sample. It counts from the first call. */
  meanwhile(other: LossRecord): LossCount {
    const start = this.sample?.starts.get(other) ?? { ...other.total };
    this.sample?.starts.set(other, start);
    return { sent: other.total.sent - start.sent, lost: other.total.lost - start.lost };
  }

  /** `packetsPerSecond` is the slice's traffic on the path. Loss that this is known to cause must be left out. */
  add(count: LossCount, packetsPerSecond: number, nowMs: number): void {
    this.total.sent += count.sent;
    this.total.lost += count.lost;
    this.addToSample(count, nowMs);
    if (this.fault) return this.addToCredit(count, packetsPerSecond, nowMs);
    if (!this.sample || !isLossy(this.sample)) return;
    this.fault = { share: lossShare(this.sample), comparison: "like" };
    this.credit = 0;
    this.faultRate = packetsPerSecond >= leastLimitedRate ? packetsPerSecond : undefined;
    this.damping.onFault(nowMs);
  }

  /** Another path has turned out to lose much more, which ends a verdict that this one is the worse. */
  proveBetter(nowMs: number): void {
    if (this.fault?.comparison !== "worse") return;
    if (this.faultRate !== undefined) return this.recover(nowMs);
    this.fault.comparison = "like";
    this.sample = undefined;
  }

  private addToSample({ sent, lost }: LossCount, nowMs: number): void {
    if (lost > 0) this.sample ??= { sent: 0, lost: 0, suspicion: 0, starts: new WeakMap() };
    const { sample } = this;
    if (!sample) return;
    sample.sent += sent;
    sample.lost += lost;
    sample.suspicion += lost - toleratedShare * sent;
    if (sample.sent >= longestSample) this.restUntilMs = nowMs + restMs;
    if (sample.sent >= longestSample || sample.suspicion <= 0) this.sample = undefined;
  }

  private addToCredit({ sent, lost }: LossCount, packetsPerSecond: number, nowMs: number): void {
    if (lost > 0 && packetsPerSecond < (this.faultRate ?? 0) / 2) this.faultRate = undefined;
    this.credit = Math.max(0, this.credit + sent - lost / toleratedShare);
    if (this.credit < creditToRecover * this.damping.factor) return;
    if (packetsPerSecond >= (this.faultRate ?? 0) / 2) this.faultRate = undefined;
    this.recover(nowMs);
  }

  private recover(nowMs: number): void {
    // The loss ended just when the traffic left, so the traffic is the likely cause.
    if (this.faultRate !== undefined) {
      const untilMs = nowMs + rateLimitMemoryMs * this.damping.factor;
      this.rateLimit = { packetsPerSecond: this.faultRate / 2, untilMs };
    }
    this.fault = undefined;
    this.sample = undefined;
    this.restUntilMs = 0;
    this.damping.onRecovery(nowMs);
  }
}
