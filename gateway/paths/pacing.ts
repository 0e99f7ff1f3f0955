// How often a gateway's paths are probed and reviewed. `PathWatch` turns these requests into one path's interval.
import type { PathOptions } from "../settings/paths.ts";
import { isCutOff, type GatewayContext } from "./gateway-context.ts";
import type { DeviceCounts } from "./ports.ts";
import type { TrackedPath } from "./tracked-path.ts";

/** A probe and its answer, on the wire. */
const probeBits = 2 * 8 * 120;
const mostProbeShare = 0.05;
/** A gateway that is idle or steady is still reviewed this often, for the timers that may have run out. */
const idleReviewMs = 1000;

/**
 * Returns the options for a path with this rate. Under a low ceiling both the interval and the silence grow: probes at
 * full pace would be most of the traffic, and the wait behind one large packet would look like a failure.
 */
export function pacedFor(options: PathOptions, rateKbps: number): PathOptions {
  const slowing = Math.max(1, probeBits / (mostProbeShare * rateKbps) / options.probeIntervalMs);
  return { ...options, probeIntervalMs: options.probeIntervalMs * slowing, silenceMs: options.silenceMs * slowing };
}

export class Pacing {
  /** Something has happened since the last review. */
  needsReview = false;
  private idleUntilMs = 0;
  private steadyUntilMs = 0;

  constructor(private readonly gateway: GatewayContext) {}

  /** Whether a tick can pass the gateway by: a review would find everything unchanged, and no probe is due. */
  isIdle(counts: DeviceCounts, nowMs: number): boolean {
    if (this.needsReview || nowMs >= this.idleUntilMs) return false;
    return this.gateway.paths.every((path) => this.awaitsClient(path) || path.watch.isQuiet(counts, nowMs));
  }

  /**
   * The short form of a review, for a gateway whose paths were good and sound at the last one. It takes in what has
   * arrived, and returns whether they still are. If not, a review must follow. This is all that most probes cost.
   */
  staysSteady(counts: DeviceCounts, nowMs: number): boolean {
    if (nowMs >= this.steadyUntilMs) return false;
    for (const { watch } of this.gateway.paths) watch.takeIn(counts, nowMs);
    this.hurryInDoubt(nowMs);
    return !this.needsReview && this.isSound(nowMs);
  }

  /** Some path is probed at full pace. */
  isUrgent(nowMs: number): boolean {
    return this.gateway.paths.some(({ watch }) => watch.isUrgent(nowMs));
  }

  /** Some path has lately carried traffic. */
  isBusy(nowMs: number): boolean {
    return this.gateway.paths.some(({ watch }) => watch.isBusy(nowMs));
  }

  /** Some path that is up may be about to go down. */
  isAnswerOverdue(nowMs: number): boolean {
    return this.gateway.paths.some(({ watch }) => watch.isAnswerOverdue(nowMs));
  }

  onReviewed(nowMs: number): void {
    const isSettled = this.gateway.paths.every((path) => this.awaitsClient(path) || path.standing(nowMs) === "good");
    this.idleUntilMs = isSettled ? nowMs + idleReviewMs : 0;
    this.steadyUntilMs = isSettled && this.isSound(nowMs) ? this.idleUntilMs : 0;
  }

  /** Probes all paths at full pace for a moment. With `atOnce`, the next probe does not wait for its interval. */
  hurry(nowMs: number, atOnce: boolean = false): void {
    for (const { watch } of this.gateway.paths) watch.hurry(nowMs, atOnce);
  }

  /**
   * Hurries while a path that carries traffic is in doubt, so that the others' states are known when it is given up. Also hurries
   * while a path is swamped, as the report that says so must reach the peer by another path.
   */
  hurryInDoubt(nowMs: number): void {
    const { paths } = this.gateway;
    const isInDoubt = paths.some(
      ({ isCarrying, watch }) => isCarrying && watch.isBusy(nowMs) && watch.liveness.isInDoubt(nowMs),
    );
    if (isInDoubt || paths.some(({ watch }) => watch.isSwamped(nowMs))) this.hurry(nowMs);
  }

  /**
   * Sends the probes that are due. The link-up event can arrive after the link works. A path is not probed until it
   * has, or the path would come up, go down and count as flapping. `slowing` multiplies the shortest interval.
   */
  probe(nowMs: number, slowing: number): void {
    const { gateway } = this;
    for (const path of gateway.paths) if (!isCutOff(gateway, path)) path.watch.probe(nowMs, slowing);
  }

  private isSound(nowMs: number): boolean {
    return this.gateway.paths.every((path) => this.awaitsClient(path) || path.watch.isSound(nowMs));
  }

  /** A server with no keys to try has nothing to do for such a path, and its tunnel tells when a client has come. */
  private awaitsClient({ path, tunnel, isRestarting }: TrackedPath): boolean {
    const isWaiting = path.pairing.role === "Server" && tunnel.state === "connecting" && !isRestarting;
    return isWaiting && this.gateway.ring.oldSinceMs === undefined;
  }
}
