import { Equality } from "../../native/collections/incremental.ts";
import type { Network } from "../../native/net/network.ts";
import { Keyrings } from "../credentials/keyrings.ts";
import type { Site } from "../site/site.ts";
import type { Path } from "../slices/model.ts";
import { pathsByGateway } from "../slices/numbers.ts";
import type { PathDecision } from "../slices/steering.ts";
import { isSameContext, meteringOf, type SiteContext } from "./gateway-context.ts";
import { GatewayPaths } from "./gateway-paths.ts";
import type { Alarm, DeviceCounts, PathPorts, TunnelPlan } from "./ports.ts";
import { standbyOrder } from "./standby.ts";
import { gatewayState, pathState, upPaths, type GatewayState, type PathState, type UpPath } from "./state.ts";
import type { TrackedPath } from "./tracked-path.ts";
import { areAlike, hasWanReturned, type Uplinks } from "./uplinks.ts";

/** How often the devices' counters are read, which is how closely the start of a silence, or of traffic, is known. */
const tickMs = { overdue: 10, busy: 50, idle: 100 } as const;

/**
 * So many gateways with no traffic may be probed at full pace. More of them share that many probes. A fault at a server
 * hurries all of its gateways at once, and probes that fill the core make answers late, which hurries them further.
 */
const mostHurriedIdle = 32;

export type PathSite = Pick<Site, "gateways" | "paths" | "pathOptions" | "keyOptions">;
type PathsByGateway = ReadonlyMap<string, readonly Path[]>;

/**
 * The entry to this folder: it runs the paths of all of a site's gateways, on one timer and one reading of the
 * counters.
 *
 * When the site or its devices change, the owner calls `follow` and writes `decisions` to the kernel. When `onChange` is
 * called or the WANs change, it calls `update` and writes what that returns. After either it calls `act` and `saveKeys`.
 */
export class PathManager {
  /** By gateway key. Only those that can run. */
  private gateways = new Map<string, GatewayPaths>();
  private byPathKey = new Map<string, GatewayPaths>();
  private followed: { site: PathSite; context: SiteContext } | undefined;
  /** Those that have been looked at since the last regular tick began. The others are idle, and have no probe due. */
  private readonly awake = new Set<GatewayPaths>();
  /** Those whose decisions have not been given out since they changed. */
  private readonly changed = new Set<GatewayPaths>();
  /** Those of them whose tunnels have changed since their last review. */
  private readonly unreviewed = new Set<GatewayPaths>();
  /** Those whose decisions have been given out, and whose tunnels `act` has not told yet. */
  private untold: Set<GatewayPaths> | "all" = new Set();
  private readonly regularTick: Alarm;
  private readonly earlyTick: Alarm;
  private rings: Keyrings;
  private savedKeys: string | undefined;

  constructor(
    private readonly ports: PathPorts,
    private readonly onChange: () => void,
  ) {
    const { clock } = ports;
    this.regularTick = clock.alarm(() => this.tick(true));
    this.earlyTick = clock.alarm(() => this.tick(false));
    this.rings = this.storedRings(false);
  }

  /** What steering must write: each path's WAN, which paths are active, and their MTU. */
  get decisions(): PathDecision[] {
    return [...this.gateways.values()].flatMap(decisionsOf);
  }

  /** Undefined for a gateway that does not run. */
  gatewayState(gatewayKey: string): GatewayState | undefined {
    const gateway = this.gateways.get(gatewayKey);
    return gateway && gatewayState(gateway, this.ports.clock.nowMs());
  }

  /** The same for all gateways that run, by gateway key. */
  gatewayStates(): Map<string, GatewayState> {
    const nowMs = this.ports.clock.nowMs();
    return new Map([...this.gateways].map(([key, gateway]) => [key, gatewayState(gateway, nowMs)]));
  }

  pathState(path: Path): PathState | undefined {
    const gateway = this.gateways.get(path.gatewayKey);
    const tracked = this.tracked(path);
    return gateway && tracked && pathState(gateway, tracked, this.ports.clock.nowMs());
  }

  isUp(path: Path): boolean {
    return this.tracked(path)?.isUp ?? false;
  }

  upPaths(): UpPath[] {
    const nowMs = this.ports.clock.nowMs();
    return [...this.gateways.values()].flatMap((gateway) => upPaths(gateway, nowMs));
  }

  /** Probes the path at full pace for a moment. */
  hurry(path: Path): void {
    this.tracked(path)?.watch.hurry(this.ports.clock.nowMs());
  }

  /** The daemon itself fills the path for a moment, so its loss and delay say nothing against it. */
  expectLoad(path: Path): void {
    this.tracked(path)?.watch.expectLoad(this.ports.clock.nowMs());
  }

  /** Tells the peers at once that `ChannelPort.revision` or `PartnerPort` has changed. */
  announce(): void {
    for (const { pacing } of this.gateways.values()) pacing.needsReview = true;
    if (this.followed) this.earlyTick.ringBy(0);
  }

  /** The state of the path's tunnel has changed. */
  onTunnelChange(pathKey: string): void {
    const gateway = this.byPathKey.get(pathKey);
    if (!gateway) return;
    this.changed.add(gateway);
    this.unreviewed.add(gateway);
    this.onChange();
  }

  /**
   * Takes in the site as it now is, and brings `decisions` up to date. It reviews only the gateways that an edit has
   * touched, or all if the devices have been read anew. It sends nothing, and starts no tunnel.
   */
  follow(site: PathSite, devices: Network["devices"], uplinks: Uplinks): void {
    const { clock } = this.ports;
    const nowMs = clock.nowMs();
    const { uplinks: former = uplinks, wanReturns = 0 } = this.followed?.context ?? {};
    const hasReturned = hasWanReturned(former, uplinks);
    const context = {
      options: site.pathOptions,
      uplinks,
      devices,
      wanReturns: wanReturns + Number(hasReturned),
      canRedirect: this.ports.canRedirect(),
      canHash: this.ports.canHash(),
    };
    const gatewayPaths = pathsByGateway(site.paths);
    const untouched = this.untouchedBy(gatewayPaths, context);
    this.followed = { site, context };
    // This comes first, so that a gateway that returns does not take up keys whose time ran out meanwhile.
    this.rings.expire(new Set(site.gateways.map(({ key }) => key)), clock.wallMs(), site.keyOptions.keepOldMs);
    this.followGateways(site, gatewayPaths, context, nowMs);
    for (const gateway of this.awake) if (gateway.paths.length === 0) this.awake.delete(gateway);
    const touched = [...this.gateways.values()].filter((gateway) => !untouched.has(gateway));
    if (touched.length > 0) this.review(touched, this.readCounts(), nowMs);
    this.changed.clear();
    this.unreviewed.clear();
    this.untold = "all";
  }

  /**
   * Returns the decisions for all paths of the gateways that have changed since `follow` or the last call. A change of
   * the uplinks concerns every gateway. It sends nothing, and starts no tunnel.
   */
  update(uplinks: Uplinks): PathDecision[] {
    if (!this.followed) return [];
    const { site, context } = this.followed;
    if (!areAlike(uplinks, context.uplinks)) {
      this.follow(site, context.devices, uplinks);
      return this.decisions;
    }
    context.uplinks = uplinks;
    if (this.unreviewed.size > 0) this.review([...this.unreviewed], this.readCounts(), this.ports.clock.nowMs());
    const changed = [...this.changed];
    this.changed.clear();
    if (this.untold !== "all") for (const gateway of changed) this.untold.add(gateway);
    return changed.flatMap(decisionsOf);
  }

  /** Sends probes, and starts, redials and ends tunnels. The kernel must have the rule of each path that has moved. */
  act(): void {
    const { untold } = this;
    const nowMs = this.ports.clock.nowMs();
    this.untold = new Set();
    this.probe(nowMs);
    const gateways = [...(untold === "all" ? this.gateways.values() : untold)];
    for (const gateway of gateways) gateway.onTunnelsTold();
    this.ports.tunnels[untold === "all" ? "run" : "update"](gateways.flatMap((gateway) => tunnelPlans(gateway, nowMs)));
  }

  /** Stores the keys if they have changed, or if the last save failed. */
  saveKeys(): void {
    const { keyStore } = this.ports;
    const digest = this.rings.digest;
    if (digest !== this.savedKeys || keyStore.problem) keyStore.save(this.rings.stored);
    this.savedKeys = digest;
  }

  /** Goes by the stored keys from the next `follow` on, which with `isAdopted` are those of the site's other gateway. */
  reloadKeys(isAdopted: boolean): void {
    this.rings = this.storedRings(isAdopted);
    this.savedKeys = undefined;
  }

  /** Stops the timers and the probes. The tunnels are the owner's to stop. */
  stop(): void {
    this.regularTick.stop();
    this.earlyTick.stop();
    for (const { paths } of this.gateways.values()) for (const { watch } of paths) watch.connect(undefined, 0);
    this.followed = undefined;
  }

  private storedRings(isAdopted: boolean): Keyrings {
    return new Keyrings(this.ports.keyStore.value, () => this.ports.clock.nowMs(), isAdopted);
  }

  private tracked({ gatewayKey, key }: Path): TrackedPath | undefined {
    return this.gateways.get(gatewayKey)?.paths.find(({ path }) => path.key === key);
  }

  /** The gateways for which nothing changes with these paths and this context. Old keys may expire, so they have none. */
  private untouchedBy(gatewayPaths: PathsByGateway, context: SiteContext): Set<GatewayPaths> {
    const untouched = new Set<GatewayPaths>();
    if (!this.followed || !isSameContext(this.followed.context, context)) return untouched;
    const equality = new Equality();
    for (const [key, gateway] of this.gateways) {
      if (gateway.ring.older.length > 0 || this.unreviewed.has(gateway)) continue;
      const former = gateway.paths.map(({ path }) => path);
      if (equality.holds(former, gatewayPaths.get(key))) untouched.add(gateway);
    }
    return untouched;
  }

  /** A gateway keeps its state for as long as it keeps its keyring, which is while it pairs the same two ends. */
  private followGateways(site: PathSite, gatewayPaths: PathsByGateway, context: SiteContext, nowMs: number): void {
    const former = this.gateways;
    this.gateways = new Map();
    this.byPathKey = new Map();
    for (const { key, readiness } of site.gateways) {
      const paths = gatewayPaths.get(key) ?? [];
      if (readiness.state !== "ready" || paths.length === 0) continue;
      const { role, kind, local, remote, profile } = readiness.pairing;
      const owner = [role, local.gatewayName, remote.gatewayName].join(" ") + kind.keySuffix;
      const ring = this.rings.open(key, owner, profile);
      const kept = former.get(key);
      const gateway =
        kept?.ring === ring ? kept : new GatewayPaths(ring, context, this.ports, () => this.earlyTick.ringBy(0));
      const ports = paths.map(({ port }) => port);
      ring.follow(profile, ports, this.ports.clock.wallMs());
      gateway.follow(paths, context, nowMs);
      this.gateways.set(key, gateway);
      for (const path of paths) this.byPathKey.set(path.key, gateway);
    }
    for (const [key, gateway] of former) if (this.gateways.get(key) !== gateway) gateway.follow([], context, nowMs);
  }

  /** A regular tick looks at each gateway that is not idle. An early one looks only at those that cannot wait. */
  private tick(isRegular: boolean): void {
    if (!this.followed) return;
    const nowMs = this.ports.clock.nowMs();
    const counts = this.readCounts();
    const due = [...this.gateways.values()].filter(({ pacing }) =>
      isRegular ? !pacing.isIdle(counts, nowMs) : pacing.needsReview || pacing.isAnswerOverdue(nowMs),
    );
    if (isRegular) this.awake.clear();
    for (const gateway of due) this.awake.add(gateway);
    const unsteady = due.filter((gateway) => !gateway.pacing.staysSteady(counts, nowMs));
    if (!this.review(unsteady, counts, nowMs)) return this.probe(nowMs);
    // The owner's `act` sets the next tick. This one keeps the ticks going if steering fails before it gets there.
    this.regularTick.ringBy(nowMs + tickMs.busy);
    this.onChange();
  }

  private readCounts(): DeviceCounts {
    return this.gateways.size > 0 ? this.ports.counters.packets() : new Map();
  }

  /** Returns whether anything has changed. */
  private review(gateways: readonly GatewayPaths[], counts: DeviceCounts, nowMs: number): boolean {
    const keepOldMs = this.followed?.site.keyOptions.keepOldMs;
    let hasChanged = false;
    for (const gateway of gateways) {
      if (gateway.ring.older.length > 0) gateway.ring.expire(this.ports.clock.wallMs(), keepOldMs);
      this.unreviewed.delete(gateway);
      this.awake.add(gateway);
      if (!gateway.review(counts, nowMs)) continue;
      this.changed.add(gateway);
      hasChanged = true;
    }
    return hasChanged;
  }

  /** Sends the probes that are due, and sets the next tick. */
  private probe(nowMs: number): void {
    if (this.gateways.size === 0) return;
    const gateways = [...this.awake];
    const hurriedIdle = gateways.filter(({ pacing }) => pacing.isUrgent(nowMs) && !pacing.isBusy(nowMs));
    const idleSlowing = Math.max(1, hurriedIdle.length / mostHurriedIdle);
    for (const { pacing } of gateways) pacing.probe(nowMs, pacing.isBusy(nowMs) ? 1 : idleSlowing);
    const isUrgent = gateways.some(({ pacing }) => pacing.isUrgent(nowMs));
    const busyMs = Math.min(tickMs.busy, this.followed?.site.pathOptions.probeIntervalMs ?? Infinity);
    this.regularTick.ringBy(isUrgent ? nowMs + busyMs : this.ports.clock.nextBeatMs(nowMs, tickMs.idle));
    if (isUrgent && gateways.some(({ pacing }) => pacing.isAnswerOverdue(nowMs)))
      this.earlyTick.ringBy(nowMs + tickMs.overdue);
  }
}

function decisionsOf(gateway: GatewayPaths): PathDecision[] {
  const { paths, traffic, mtu, site, peer } = gateway;
  return paths.map((tracked) => ({
    path: tracked.path,
    uplink: tracked.uplink(site.uplinks),
    isActive: tracked === traffic.routed,
    isCarrying: tracked.isCarrying,
    hasCopied: tracked.hasCopied,
    assignments: traffic.assignments,
    isUp: tracked.isUp,
    ...meteringOf(gateway, tracked),
    peerOffers: peer.offers,
    mtu,
  }));
}

function tunnelPlans(gateway: GatewayPaths, nowMs: number): TunnelPlan[] {
  const { paths, ring, site } = gateway;
  const standbys = standbyOrder(gateway, nowMs);
  return paths.map((tracked) => {
    const { path, placement } = tracked;
    return {
      path,
      profile: ring.setOf(path.port).profile,
      restarts: tracked.restarts.count,
      dial: placement.place && { address: placement.place.address, count: placement.dials },
      uplink: tracked.uplink(site.uplinks),
      standbyRank: standbys.indexOf(tracked) + 1,
      mtu: tracked.mtu,
      ...meteringOf(gateway, tracked),
    };
  });
}
