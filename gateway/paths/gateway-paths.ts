import { isDeepStrictEqual } from "node:util";
import type { Keyring } from "../credentials/keyring.ts";
import type { Path } from "../slices/model.ts";
import { comparePaths } from "./comparison.ts";
import { Drain } from "./drain.ts";
import {
  isCutOff,
  isDrainedAtEitherEnd,
  isMeteredAtEitherEnd,
  isOverBudgetAtEitherEnd,
  meteringOf,
  type GatewayContext,
  type SiteContext,
} from "./gateway-context.ts";
import { GatewayAssignments } from "./gateway-assignments.ts";
import { GatewayKeys } from "./gateway-keys.ts";
import { GatewayPlacement } from "./gateway-placement.ts";
import { OwnReport } from "./own-report.ts";
import { pacedFor, Pacing } from "./pacing.ts";
import { PathWatch } from "./path-watch.ts";
import { Peer } from "./peer.ts";
import { PeerWanWatch } from "./peer-wan.ts";
import { plannedRestart } from "./planned-restart.ts";
import type { DeviceCounts, PathPorts } from "./ports.ts";
import { instanceCount } from "./report.ts";
import { gatewayMtu, selectPath } from "./selection.ts";
import { TrackedPath } from "./tracked-path.ts";

/** One gateway's paths. `review` runs the parts that decide on them, in order. */
export class GatewayPaths implements GatewayContext {
  paths: TrackedPath[] = [];
  active: TrackedPath | undefined;
  /** How often traffic has left a path because it failed. */
  failovers = 0;
  readonly peer = new Peer();
  readonly peerWanWatch = new PeerWanWatch();
  readonly pacing = new Pacing(this);
  readonly placement = new GatewayPlacement(this);
  readonly traffic = new GatewayAssignments(this);
  private readonly drain = new Drain(this);
  private readonly keys: GatewayKeys;
  private readonly report: OwnReport;
  /** The last path that was both active and up. */
  private lastWorking: TrackedPath | undefined;
  private digest = "";

  /** `requestReview` is called when something has happened that must not wait for the next tick. */
  constructor(
    readonly ring: Keyring,
    public site: SiteContext,
    private readonly ports: PathPorts,
    private readonly requestReview: () => void,
  ) {
    this.keys = new GatewayKeys(this);
    this.report = new OwnReport(this, ports.randomBelow(instanceCount), ports);
  }

  /** A class may be sent on a path that is much narrower than the active one, and its packets must fit too. */
  get mtu(): number {
    return Math.min(this.activeMtu, ...this.traffic.assigned.map(({ mtu }) => mtu));
  }

  /** The MTU that the active path and its standbys have in common. */
  private get activeMtu(): number {
    const mtus = this.paths.map(({ mtu }) => mtu);
    return gatewayMtu(mtus, this.active?.mtu);
  }

  /** Takes in the paths that the gateway now has. Those that stay keep their state, and those that go stop probing. */
  follow(paths: readonly Path[], site: SiteContext, nowMs: number): void {
    const former = new Map(this.paths.map((tracked) => [tracked.path.key, tracked]));
    const wansChanged = !isDeepStrictEqual(site.uplinks.online, this.site.uplinks.online);
    this.site = site;
    this.paths = paths.map((path) => {
      const tracked = former.get(path.key) ?? this.track(path);
      former.delete(path.key);
      const ceilingKbps = path.ceilingKbps || Infinity;
      const uplink = tracked.uplink(site.uplinks);
      const uploadKbps = (uplink?.wan?.uploadKbps ?? Infinity) * (uplink?.uploadShare ?? 1);
      tracked.watch.path = path;
      tracked.watch.options = pacedFor(site.options, Math.min(ceilingKbps, uploadKbps));
      if (wansChanged) tracked.watch.hurry(nowMs);
      return tracked;
    });
    for (const gone of former.values()) {
      gone.watch.connect(undefined, nowMs);
      if (gone === this.lastWorking) this.lastWorking = undefined;
    }
  }

  /**
   * Takes in what has arrived, and decides which paths are up, where they run, with which keys, and which one carries
   * the traffic. Returns whether anything has changed that steering writes or the status shows.
   */
  review(counts: DeviceCounts, nowMs: number): boolean {
    this.pacing.needsReview = false;
    this.keys.restartChanged(nowMs);
    this.observe(counts, nowMs);
    this.compare(nowMs);
    this.placement.review(nowMs);
    this.keys.review(nowMs);
    this.applyPlannedChanges(nowMs);
    this.select(nowMs);
    this.checkStalls(nowMs);
    if (this.report.update(nowMs)) this.pacing.hurry(nowMs, true);
    this.pacing.onReviewed(nowMs);
    this.informChannel();

    const before = this.digest;
    this.digest = this.digestAt(nowMs);
    return this.digest !== before;
  }

  /** The tunnels are being given their plans, with any restart that was due. */
  onTunnelsTold(): void {
    // If the next review restarts the same path again, that must count as a change.
    if (this.paths.some(({ isRestarting }) => isRestarting)) this.digest = "";
    for (const path of this.paths) path.isRestarting = false;
  }

  private track(path: Path): TrackedPath {
    const { ports } = this;
    const tracked: TrackedPath = new TrackedPath(
      new PathWatch(path, this.site.options, ports, {
        payload: () => this.report.payload,
        onPayload: (payload) => this.hearPeer(payload, ports.clock.nowMs()),
        onChange: () => this.onChange(),
        isPeerLoaded: () => tracked.atPeer?.loaded === true,
        uplink: () => tracked.uplink(this.site.uplinks),
      }),
    );
    return tracked;
  }

  private onChange(): void {
    this.pacing.needsReview = true;
    this.requestReview();
  }

  /** A path that is swamped at the peer is silent though it works. A report that says so counts as a packet on it. */
  private hearPeer(payload: Buffer, nowMs: number): void {
    const before = this.peer.lastReport;
    if (this.peer.hear(payload, nowMs)) this.onChange();
    // The peer's standby has taken over, which is why the paths went down.
    if (before?.extension?.hasStandby && before.sender?.instance !== this.peer.lastReport?.sender?.instance)
      for (const { watch } of this.paths) watch.liveness.forgetFlaps(nowMs, watch.options);
    for (const { path, watch } of this.paths)
      if (watch.isUp && this.peer.lastReportOn(path.port)?.swamped) watch.liveness.hear(nowMs);
  }

  private observe(counts: DeviceCounts, nowMs: number): void {
    const wereUp = this.paths.filter(({ isUp }) => isUp);
    for (const path of this.paths) this.observePath(path, counts, nowMs);
    for (const path of wereUp.filter(({ isUp }) => !isUp)) this.onFailure(path, nowMs);
    this.pacing.hurryInDoubt(nowMs);
  }

  private observePath(tracked: TrackedPath, counts: DeviceCounts, nowMs: number): void {
    const { watch, path } = tracked;
    tracked.tunnel = tracked.isRestarting ? { state: "connecting" } : this.ports.tunnels.report(path);
    const device = tracked.tunnel.state === "connected" ? this.site.devices.get(path.device) : undefined;
    watch.connect(device?.index, nowMs);
    if (tracked.tunnel.state === "connected") {
      const { copies = 0 } = tracked.tunnel;
      watch.countCopies(copies, nowMs);
      tracked.hasCopied ||= copies > 0;
    }
    watch.isMetered = isMeteredAtEitherEnd(this, tracked);
    watch.observe(counts, nowMs, tracked.atPeer !== undefined && tracked.isUp);
    tracked.followUnderlay(this.site.uplinks);
    if (watch.isUp && isCutOff(this, tracked)) watch.markDown(nowMs, true);
    const { upSinceMs } = watch.liveness;
    const graceMs = watch.isMetered ? 2 * this.site.options.meteredIntervalMs : 0;
    if (upSinceMs !== undefined) this.peer.detectStock(watch.connectedMs, upSinceMs, nowMs, graceMs);
    tracked.setPeerReport(this.peer.reportOn(path.port, nowMs), nowMs);
  }

  /** Other paths on the same WAN that are silent too go down at once. Traffic would otherwise try each in turn. */
  private onFailure(failed: TrackedPath, nowMs: number): void {
    const { uplinks } = this.site;
    this.pacing.hurry(nowMs);
    if (!failed.watch.isConnected) return;
    for (const { watch } of this.paths.filter((path) => path.uplink(uplinks) === failed.uplink(uplinks)))
      if (watch.isUp && watch.liveness.isInDoubt(nowMs)) watch.markDown(nowMs, true);
  }

  private compare(nowMs: number): void {
    const candidates = this.paths
      .filter(({ isUp }) => isUp)
      .map((path) => ({
        path,
        loss: path.watch.loss,
        mtu: path.watch.mtu,
        mtuVerdict: path.watch.mtuVerdict,
        roundTripMs: path.watch.liveness.roundTripMs,
        isMetered: path.watch.isMetered,
        isBusy: path.watch.isInDemand(nowMs),
      }));
    const { avoided, examined } = comparePaths(candidates, nowMs);
    for (const path of this.paths) path.isAvoided = avoided.some((one) => one.path === path);
    for (const { path } of examined) path.watch.examine(nowMs);
  }

  /** A path that is due for both new keys and a move gets the keys first. */
  private applyPlannedChanges(nowMs: number): void {
    const keyChange = this.keys.plannedChange(nowMs);
    const changes = this.paths
      .map((path) =>
        path === keyChange?.path
          ? keyChange
          : (this.placement.plannedChange(path, nowMs) ?? plannedRestart(this.paths, path, nowMs)),
      )
      .filter((change) => change !== undefined);
    this.drain.review(changes, nowMs);
    for (const path of this.paths) path.isLeaving = path === this.drain.path || this.ports.isRetiring(path.path);
    this.keys.restartChanged(nowMs);
  }

  private select(nowMs: number): void {
    const candidates = this.paths.map((path) => ({
      path,
      standing: path.standing(nowMs),
      cost: path.ownCost(this.site.uplinks) + (path.atPeer?.cost ?? 0),
      isOverBudget: isOverBudgetAtEitherEnd(this, path),
      isConnected: path.watch.isConnected,
      heardMs: path.watch.liveness.heardMs,
      isActive: path === this.active,
    }));
    const others = this.paths.filter((path) => path.isCarrying && path !== this.active);
    this.active = selectPath(candidates)?.path;
    this.traffic.review(candidates, this.activeMtu);
    if (!this.active?.isUp) return;
    const hasActiveFailed = this.lastWorking !== this.active && this.lastWorking?.hasFailed(nowMs) === true;
    if (hasActiveFailed || others.some((path) => !path.isCarrying && path.hasFailed(nowMs))) this.failovers++;
    this.lastWorking = this.active;
  }

  /** Only a path that neither end sends on may be tried. A stock peer sends on every path, so it has no such path. */
  private checkStalls(nowMs: number): void {
    const { active, peer, site } = this;
    const isCarried = peer.kind === "slicegate" && active?.isUp === true;
    for (const path of this.paths)
      path.checkStall(site.uplinks, isCarried && !path.isCarrying && !path.atPeer?.active, nowMs);
  }

  private informChannel(): void {
    const { paths, active, peer } = this;
    const working = active?.isUp ? active.path : undefined;
    if (paths[0]) this.ports.channel.observe(paths[0].path.gatewayKey, working, peer.announced);
  }

  /** Changes whenever steering must run, or the status has changed. Figures such as the round trip are left out. */
  private digestAt(nowMs: number): string {
    const { active, mtu, peer, ring, placement } = this;
    let digest = `${active?.path.port ?? ""} ${mtu} ${peer.kind ?? ""} ${peer.duplicate(nowMs) ?? ""}`;
    digest += ` ${ring.older.length} ${placement.avoided?.length ?? ""} ${peer.offers.transit} ${peer.offers.exit}`;
    digest += ` ${this.traffic.digest}`;
    for (const path of this.paths) {
      digest += `, ${path.standing(nowMs)} ${path.placement.moves} ${path.isRestarting} ${path.isAvoidedAtEitherEnd}`;
      digest += ` ${path.defect?.kind ?? ""} ${path.stallCheck.stalled.length} ${path.uplink(this.site.uplinks)?.number ?? ""}`;
      const { isMetered, isOverBudget } = meteringOf(this, path);
      digest += ` ${isMetered} ${isOverBudget} ${isDrainedAtEitherEnd(this, path)} ${path.mtu} ${path.hasCopied}`;
    }
    return digest;
  }
}
