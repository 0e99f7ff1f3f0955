import type { NumberedWan } from "../../cnf/model.ts";
import { activeWans, type WanHealth } from "../../cnf/routing/policy.ts";
import { wanKey } from "../../cnf/routing/wans.ts";
import { Monitor } from "../../cnf/tracking/monitor.ts";
import { runWrites, type PlanEntry, type Write } from "../../native/converge/comparison.ts";
import { Ledger } from "../../native/converge/ledger.ts";
import type { Problem } from "../../native/errors/problem.ts";
import type { Network } from "../../native/net/network.ts";
import { Loop } from "../../native/timers/loop.ts";
import type { Tunnels } from "../engines/tunnels.ts";
import { PathManager } from "../paths/manager.ts";
import { uplinksOf } from "../paths/uplinks.ts";
import type { PeerChannel } from "../peers/channel.ts";
import { siteKey, siteRecord, siteTopic } from "../peers/site-topic.ts";
import type { Site } from "../site/site.ts";
import type { Path } from "../slices/model.ts";
import type { PathDecision } from "../slices/steering.ts";
import type { Store } from "../store/store.ts";
import { ExitHealth } from "./exit-health.ts";
import { Flusher } from "./flusher.ts";
import { healthOf, planSteering, watchedLinks, withoutFaultsBeyond } from "./health.ts";
import { kernelProblem, type SiteKernel } from "./kernel.ts";
import { realPathPorts, type Followed } from "./path-ports.ts";
import { WanEvidence } from "./wan-evidence.ts";

export interface SteererParts {
  kernel: SiteKernel;
  tunnels: Tunnels;
  store: Store;
  channel: PeerChannel;
  isRetiring: (path: Path) => boolean;
  /** The site whose guards stand, and the network as last read. */
  applied(): { site: Site; network: Network } | undefined;
  onRepair: (entry: PlanEntry) => void;
  /** A write has failed, after a round in which none did. Only a pass tries again. */
  onRefused(): void;
  onSteered(): void;
}

/** Writes a change of link health to the kernel: policies, routes into tunnels, flushes. It never waits for a pass. */
export class Steerer {
  failures: string[] = [];
  readonly loop = new Loop(() => this.steer());
  readonly monitor: Monitor;
  readonly paths: PathManager;
  private followed: Followed | undefined;
  private readonly ledger: Ledger;
  private readonly evidence: WanEvidence;
  private readonly exits = new ExitHealth();
  private readonly flusher = new Flusher(() => this.loop.request());

  constructor(private readonly parts: SteererParts) {
    const { kernel, tunnels, store, channel, isRetiring } = parts;
    this.ledger = new Ledger(parts.onRepair);
    const onChange = (): void => this.loop.request();
    const followed = (): Followed | undefined => this.followed;
    const ports = realPathPorts({
      socket: kernel.socket,
      tunnels,
      keyStore: store.keys,
      channel,
      followed,
      isRetiring,
    });
    this.paths = new PathManager(ports, onChange);
    this.evidence = new WanEvidence({ paths: this.paths, names: store.names, onChange });
    // A restart must not send traffic back to the WANs that were failing.
    this.monitor = new Monitor(this.evidence, onChange, store.failingWans.value);
  }

  get problems(): Problem[] {
    return this.failures.map(kernelProblem);
  }

  /** The health of the WANs, and of the peers that are members of policies. */
  health(network: Network): WanHealth {
    const ofWan = healthOf(this.monitor, network);
    return (wan) => (wan.peer ? this.exits.health(wan) : ofWan(wan));
  }

  /** Some nftables transaction has taken effect. */
  onCommit(): void {
    this.flusher.onCommit();
  }

  async stop(): Promise<void> {
    await this.loop.stop();
    await this.flusher.stop();
    this.monitor.watch([]);
    this.evidence.stop();
    this.paths.stop();
  }

  private async steer(): Promise<void> {
    const { kernel, store } = this.parts;
    const applied = this.parts.applied();
    if (!applied) return;
    const { site, network } = applied;
    const { claim, multiWan } = site;
    this.evidence.follow(site, network);
    this.monitor.watch(watchedLinks(site, network));
    const health = this.health(network);
    const roundTripMs = (wan: NumberedWan): number | undefined =>
      this.monitor.details(wanKey(wan))?.record.roundTrip.smoothedMs;
    const [implicitUplink] = site.roles.implicitUplinks;
    const uplinks = uplinksOf(multiWan, implicitUplink, network, withoutFaultsBeyond(health), roundTripMs);
    if (site !== this.followed?.site) this.followChannel(site);
    this.followed = applied;
    this.paths.follow(site, network.devices, uplinks);
    const { decisions } = this.paths;
    this.exits.follow(multiWan.exits, decisions);
    const steering = planSteering(site, network, health, decisions, kernel.socket);
    this.restMeteredWans(site, health, decisions);

    let writes: Write[] = [];
    this.flusher.prepare({ multiWan, claim, health }, network);
    const compare = (): void => {
      const { routing, policies } = kernel.compareSteering(claim, network, steering);
      this.ledger.open([...routing.entries, ...policies.entries]);
      // Routes, rules and a word to the peers take microseconds and nft milliseconds, so they go first.
      writes = [...routing.puts, ...routing.removals, () => this.paths.act(), ...policies.puts];
    };
    const failures = await runWrites([compare]);
    failures.push(...(await runWrites(this.ledger.booking(writes))));
    // The policy switches first. Forgotten before that, a connection would be put on the dead WAN again.
    if (failures.length === 0) await this.flusher.flush();
    else this.flusher.abandon();
    failures.push(...this.flusher.failures);
    if (failures.length > 0 && this.failures.length === 0) this.parts.onRefused();
    this.failures = failures;
    store.failingWans.save(multiWan.wans.filter((wan) => health(wan).usable && !health(wan).online).map(wanKey));
    this.paths.saveKeys();
    this.parts.onSteered();
  }

  private followChannel({ gateways, slices }: Site): void {
    const { channel } = this.parts;
    channel.follow(gateways);
    for (const slice of slices) channel.tell(slice.name, siteTopic, siteKey, siteRecord(slice));
  }

  private restMeteredWans({ multiWan }: Site, health: WanHealth, decisions: readonly PathDecision[]): void {
    const carrying = decisions.flatMap(({ isActive, uplink }) => (isActive ? (uplink?.wan ?? []) : []));
    const busy = multiWan.wans.some(({ metered }) => metered) ? [...activeWans(multiWan, health), ...carrying] : [];
    for (const wan of multiWan.wans) this.monitor.setStandby(wanKey(wan), wan.metered && !busy.includes(wan));
  }
}
