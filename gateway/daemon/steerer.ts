import { setTimeout as sleep } from "node:timers/promises";
import type { NumberedWan } from "../../cnf/model.ts";
import { activeWans, type WanHealth } from "../../cnf/routing/policy.ts";
import { wanKey } from "../../cnf/routing/wans.ts";
import { Monitor } from "../../cnf/tracking/monitor.ts";
import { isSameData } from "../../native/collections/incremental.ts";
import { runWrites, type PlanEntry, type Write } from "../../native/converge/comparison.ts";
import { Ledger } from "../../native/converge/ledger.ts";
import type { Routing, Steering } from "../../native/converge/state.ts";
import { unlessRefused } from "../../native/errors/failure.ts";
import type { Problem } from "../../native/errors/problem.ts";
import type { Network } from "../../native/net/network.ts";
import { readDeviceCounters, readPacketCounts } from "../../native/netlink/counters.ts";
import { Loop } from "../../native/timers/loop.ts";
import type { Tunnels } from "../engines/tunnels.ts";
import { PathManager } from "../paths/manager.ts";
import { uplinksOf, type Uplinks } from "../paths/uplinks.ts";
import type { PeerChannel } from "../peers/channel.ts";
import { siteKey, siteRecord, siteTopic } from "../peers/site-topic.ts";
import type { Site } from "../site/site.ts";
import type { Path } from "../slices/model.ts";
import type { Store } from "../store/store.ts";
import { AssignmentWriter } from "./assignment-writer.ts";
import { ExitHealth } from "./exit-health.ts";
import { Flusher } from "./flusher.ts";
import type { Duty } from "./ha/duty.ts";
import { healthOf, planWanSteering, watchedLinks, withoutFaultsBeyond } from "./health.ts";
import { kernelProblem, type SiteKernel } from "./kernel.ts";
import { MeteredProbes } from "./metered-probes.ts";
import { realPathPorts, type Followed } from "./path-ports.ts";
import { PathRecord } from "./path-record.ts";
import { SteeringPlan } from "./steering-plan.ts";
import { UsageMeter } from "./usage-meter.ts";
import { WanEvidence } from "./wan-evidence.ts";

const savePauseMsPerGateway = 4;
/**
 * This many routes and rules are written without yielding, which takes some 10 ms. On a busy core, one turn of the event
 * loop in between can take a second, during which the remaining gateways still send on their dead paths.
 */
const mostUrgentWrites = 1000;

export interface SteererParts {
  kernel: SiteKernel;
  tunnels: Tunnels;
  store: Store;
  channel: PeerChannel;
  duty: Duty;
  isRetiring: (path: Path) => boolean;
  uploadShare(wan: NumberedWan): number;
  /** The site whose guards stand, and the network as last read. */
  applied(): { site: Site; network: Network } | undefined;
  onRepair: (entry: PlanEntry) => void;
  /** A write has failed, after a round in which none did. Only a pass tries again. */
  onRefused(): void;
  /** What a pass plans from `pathRecord` has changed. */
  onPathMoved(): void;
  onSteered(): void;
  /** A WAN has gone over its budget, or is no longer. Its filter is a pass's to write. */
  onBudgetBlock(): void;
}

/**
 * Writes a change of link health to the kernel: policies, routes into tunnels, flushes. It never waits for a pass.
 *
 * A round plans the fragments that have changed, or all of an edited site, and compares them with what was last written.
 * An audit plans all, and compares that with the kernel.
 */
export class Steerer {
  failures: string[] = [];
  readonly monitor: Monitor;
  readonly paths: PathManager;
  readonly usage: UsageMeter;
  readonly pathRecord = new PathRecord(() => this.parts.onPathMoved());
  private readonly loop = new Loop(() => this.steer());
  /** All gateways' keys are in one file. At a large site, saving it for each path that comes up would delay the others. */
  private readonly keySaves = new Loop(async () => {
    this.saveKeys();
    await sleep(savePauseMsPerGateway * (this.followed?.site.gateways.length ?? 0));
  });
  private followed: Followed | undefined;
  /** What the kernel holds. Undefined if that is in doubt, and the next round must be an audit. */
  private written: SteeringPlan | undefined;
  private haveWansChanged = false;
  /** False on a standby, whose stored keys are the active gateway's. */
  private hasPaths = false;
  private readonly ledger: Ledger;
  private readonly evidence: WanEvidence;
  private readonly meteredProbes: MeteredProbes;
  private readonly exits = new ExitHealth();
  private readonly assignments = new AssignmentWriter();
  private readonly flusher = new Flusher(() => this.onWanChange());

  constructor(private readonly parts: SteererParts) {
    const { kernel, tunnels, store, channel, isRetiring } = parts;
    this.ledger = new Ledger(parts.onRepair);
    const onChange = (): void => this.onWanChange();
    const followed = (): Followed | undefined => this.followed;
    const ports = realPathPorts({
      socket: kernel.socket,
      tunnels,
      keyStore: store.keys,
      channel,
      duty: parts.duty,
      followed,
      isRetiring,
      canRedirect: () => kernel.egressTables.works("paths"),
      canHash: () => kernel.flowHashes.areAvailable,
    });
    this.paths = new PathManager(ports, () => this.loop.request());
    this.evidence = new WanEvidence({ paths: this.paths, names: store.names, onChange });
    // A restart must not send traffic back to the WANs that were failing.
    this.monitor = new Monitor(this.evidence, onChange, store.failingWans.value);
    this.meteredProbes = new MeteredProbes(this.monitor, () => unlessRefused(() => readPacketCounts(kernel.socket)));
    this.usage = new UsageMeter({
      file: store.usage,
      readCounters: () => unlessRefused(() => readDeviceCounters(kernel.socket)),
      onChange: (hasBlockChanged) => {
        onChange();
        if (hasBlockChanged) parts.onBudgetBlock();
      },
    });
  }

  get problems(): Problem[] {
    return this.failures.map(kernelProblem);
  }

  /** The health of the WANs, and of the peers that are members of policies. */
  health(network: Network): WanHealth {
    const ofWan = healthOf(this.monitor, network);
    return (wan) => {
      if (wan.peer) return this.exits.health(wan);
      const own = this.parts.store.drains.value.includes(wan.device) ? { ...ofWan(wan), isDrained: true } : ofWan(wan);
      return this.usage.isOverBudget(wan) ? { ...own, isOverBudget: true } : own;
    };
  }

  /** Resolves once all steering has been compared with the kernel, and written. */
  audit(): Promise<void> {
    this.written = undefined;
    return this.loop.settle();
  }

  /** Resolves once an edited site has been steered. It trusts that nobody else has touched the kernel. */
  followEdit(): Promise<void> {
    return this.loop.settle();
  }

  /** Resolves once the changes that are known by now have been written. */
  catchUp(): Promise<void> {
    return this.loop.catchUp();
  }

  /** Call this when `health` may give another answer for some WAN, or a flush is due. */
  onWanChange(): void {
    this.haveWansChanged = true;
    this.loop.request();
  }

  saveKeys(): void {
    if (this.hasPaths && !this.parts.duty.isStandby) this.paths.saveKeys();
  }

  /** Some nftables transaction has taken effect. */
  onCommit(): void {
    this.flusher.onCommit();
  }

  async stop(): Promise<void> {
    await this.loop.stop();
    await this.flusher.stop();
    this.usage.stop();
    this.meteredProbes.stop();
    this.monitor.watch([]);
    this.evidence.stop();
    this.paths.stop();
    this.assignments.close();
    if (this.followed) this.saveKeys();
    void this.keySaves.stop();
  }

  private async steer(): Promise<void> {
    const applied = this.parts.applied();
    if (!applied) return;
    const { written, haveWansChanged } = this;
    this.haveWansChanged = false;
    if (written?.network !== applied.network) await this.steerAll(applied);
    else if (written.site === applied.site) await this.steerChanges(written, haveWansChanged);
    else await this.steerAll(applied, isSameData(written.site.claim, applied.site.claim) ? written.whole : undefined);
    this.parts.onSteered();
  }

  /** `held` is all that steering has written. Without it, the kernel is read. */
  private async steerAll(applied: Followed, held?: Routing): Promise<void> {
    const { site, network } = applied;
    this.usage.follow(site.multiWan.wans, network.devices);
    this.followWans(applied);
    if (site !== this.followed?.site) this.followChannel(site);
    this.followed = applied;
    this.followPaths(applied);
    const { decisions } = this.paths;
    this.exits.follow(site.multiWan.exits, decisions);
    this.pathRecord.keep(site.paths);
    this.pathRecord.update(decisions);
    this.written = new SteeringPlan(site, network, this.planWans(applied), decisions);
    this.restMeteredWans(applied);
    const assigned = this.assignments.writeAll(site, decisions);
    const failures = [...(await this.write(applied, this.written.whole, { held })), ...(await assigned())];
    if (failures.length > 0) this.written = undefined;
    if (failures.length > 0 && held) {
      this.flusher.abandon();
      return this.steerAll(applied);
    }
    await this.concludeWans(applied, failures);
    this.saveKeys();
  }

  private async steerChanges(plan: SteeringPlan, haveWansChanged: boolean): Promise<void> {
    if (haveWansChanged) this.followWans(plan);
    const decisions = this.paths.update(this.uplinks(plan));
    this.pathRecord.update(decisions);
    const wans = this.exits.update(decisions) || haveWansChanged ? this.planWans(plan) : undefined;
    const { before, after } = plan.change(decisions, wans);
    this.restMeteredWans(plan);
    const assigned = this.assignments.writeChanges(plan.site, decisions);
    const failures = [...(await this.write(plan, after, { held: before, isPart: true })), ...(await assigned())];
    if (failures.length > 0) {
      // Another program may have changed what was written. The audit repairs that, or reports what still fails.
      this.flusher.abandon();
      this.written = undefined;
      this.loop.request();
    } else if (wans) await this.concludeWans(plan, []);
    this.keySaves.request();
  }

  private followWans({ site, network }: Followed): void {
    this.evidence.follow(site, network);
    const { isStandby, failingWans } = this.parts.duty;
    // If the active gateway finds that no WAN works, the fault may be its own.
    const isAnyLeft = site.multiWan.wans.some((wan) => wan.enabled && !failingWans.includes(wanKey(wan)));
    this.monitor.watch(watchedLinks(site, network, isStandby), isAnyLeft ? failingWans : []);
  }

  private followPaths(applied: Followed): void {
    const { site, network } = applied;
    const { hasPaths } = this.parts.duty;
    if (hasPaths && !this.hasPaths) this.paths.reloadKeys(this.parts.duty.hasAdoptedKeys);
    this.hasPaths = hasPaths;
    this.paths.follow(hasPaths ? site : { ...site, gateways: [], paths: [] }, network.devices, this.uplinks(applied));
  }

  private uplinks({ site, network }: Followed): Uplinks {
    const roundTripMs = (wan: NumberedWan): number | undefined =>
      this.monitor.details(wanKey(wan))?.record.roundTrip.smoothedMs;
    const [implicitUplink] = site.roles.implicitUplinks;
    const uplinks = uplinksOf(
      site.multiWan,
      implicitUplink,
      network,
      withoutFaultsBeyond(this.health(network)),
      roundTripMs,
    );
    const all = uplinks.all.map((one) => ({ ...one, uploadShare: one.wan && this.parts.uploadShare(one.wan) }));
    return { ...uplinks, all };
  }

  /** Plans the WANs' fragment, and the flushes that follow it. Call `concludeWans` once it has been written. */
  private planWans({ site, network }: Followed): Steering {
    const health = this.health(network);
    this.flusher.prepare({ multiWan: site.multiWan, claim: site.claim, health }, network);
    if (this.parts.duty.isStandby) this.flusher.abandon();
    return planWanSteering(site, network, health, this.parts.kernel.socket);
  }

  /** Writes the plan or a part of it, in the place of `held` or else of what the kernel lists. Returns the failures. */
  private async write(
    { site, network }: Followed,
    steering: Steering,
    { held, isPart }: { held?: Routing; isPart?: boolean },
  ): Promise<string[]> {
    let urgent: Write[] = [];
    let slow: Write[] = [];
    const compare = (): void => {
      const { routing, policies } = this.parts.kernel.compareSteering(site.claim, network, steering, held);
      const entries = [...routing.entries, ...policies.entries];
      if (isPart) this.ledger.openPart(entries);
      else this.ledger.open(entries);
      // Routes, rules and a word to the peers take microseconds and nft milliseconds, so they go first.
      urgent = [...routing.puts, ...routing.removals, () => this.paths.act()];
      slow = policies.puts;
    };
    const failures = await runWrites([compare], 1);
    const writes = this.ledger.booking([...urgent, ...slow]);
    return [...failures, ...(await runWrites(writes, Math.min(urgent.length, mostUrgentWrites)))];
  }

  private async concludeWans({ site, network }: Followed, refused: readonly string[]): Promise<void> {
    // The policy switches first. Forgotten before that, a connection would be put on the dead WAN again.
    // A standby's connections are copies, which end when the active gateway's do.
    if (refused.length === 0 && !this.parts.duty.isStandby) await this.flusher.flush();
    else this.flusher.abandon();
    const failures = [...refused, ...this.flusher.failures];
    if (failures.length > 0 && this.failures.length === 0) this.parts.onRefused();
    this.failures = failures;
    const health = this.health(network);
    const failing = site.multiWan.wans.filter((wan) => health(wan).usable && !health(wan).online);
    this.parts.store.failingWans.save(failing.map(wanKey));
  }

  private followChannel({ gateways, slices }: Site): void {
    const { channel } = this.parts;
    channel.follow(gateways);
    for (const slice of slices) channel.tell(slice.name, siteTopic, siteKey, siteRecord(slice));
  }

  private restMeteredWans({ site: { multiWan }, network }: Followed): void {
    const carrying = (): NumberedWan[] =>
      this.paths.decisions.flatMap(({ isCarrying, uplink }) => (isCarrying ? (uplink?.wan ?? []) : []));
    const hasMetered = multiWan.wans.some(({ metered }) => metered);
    const busy = hasMetered ? [...activeWans(multiWan, this.health(network)), ...carrying()] : [];
    this.meteredProbes.follow(multiWan.wans, busy, network.devices);
  }
}
