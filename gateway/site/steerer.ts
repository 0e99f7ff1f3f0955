import { departures, occupancyOf, type Occupancy } from "../../cnf/routing/departures.ts";
import { activeWans } from "../../cnf/routing/policy.ts";
import { wanKey } from "../../cnf/routing/wans.ts";
import { Monitor, presumedHealth } from "../../cnf/tracking/monitor.ts";
import { runWrites, type Write } from "../../native/converge/comparison.ts";
import { forgetConnections } from "../../native/netlink/conntrack.ts";
import { flushSets } from "../../native/nftables/program.ts";
import type { Network } from "../../native/values/network.ts";
import type { Tunnels } from "../engines/tunnels.ts";
import { activePaths, wanOfPath } from "../slices/steering.ts";
import type { StateFile } from "../store/state-file.ts";
import { healthOf, planSteering, tunnelWans, watchedLinks, type Health } from "./health.ts";
import type { SiteKernel } from "./kernel.ts";
import { Loop } from "./loop.ts";
import type { Site } from "./site.ts";

export interface SteererParts {
  kernel: SiteKernel;
  tunnels: Tunnels;
  /** The keys of the WANs that were failing their probes. A restart must not send traffic back to them. */
  failing: StateFile<string[]>;
  /** The site whose guards stand, and the network as last read. */
  applied(): { site: Site; network: Network } | undefined;
  onSteered(): void;
}

/** The short road from a change of link health to the kernel. It never waits for a pass. */
export class Steerer {
  failures: string[] = [];
  readonly loop = new Loop(() => this.steer());
  readonly monitor: Monitor;
  private occupancy: Occupancy | undefined;
  private earlyFlushes: Write[] = [];
  private wansOfPaths = new Map<string, number | undefined>();

  constructor(private readonly parts: SteererParts) {
    this.monitor = new Monitor(() => this.loop.request(), parts.failing.value);
  }

  /**
   * nft takes some 10 ms to exit after its transaction has taken effect, and traffic need not wait for that.
   * The commit may be another program's, so the same connections are flushed once more when nft has ended.
   */
  onCommit(): void {
    void runWrites(this.earlyFlushes.splice(0));
  }

  async stop(): Promise<void> {
    await this.loop.stop();
    this.monitor.watch([]);
  }

  private async steer(): Promise<void> {
    const { kernel, tunnels, failing } = this.parts;
    const applied = this.parts.applied();
    if (!applied) return;
    const { site, network } = applied;
    const { claim, multiWan } = site;
    this.monitor.watch(watchedLinks(site, network, ({ key }) => tunnels.report(key).state === "connected"));
    const health = healthOf(this.monitor, network);
    const steering = planSteering(site, network, health);
    const occupancy = occupancyOf(multiWan, claim, health.wan);
    // Before this run, connections may have been put on any WAN.
    const before =
      this.occupancy ??
      occupancyOf(multiWan, claim, (wan) => ({ ...presumedHealth(true, wan.tracking), online: true }));
    const { marks, stickySets } = departures(before, occupancy, claim);
    const flushes: Write[] = marks.map((mark) => () => forgetConnections(mark));
    const redials = this.redialMoved(site, health);
    this.restMeteredWans(site, health);

    let writes: Write[] = [];
    this.earlyFlushes = [...flushes];
    this.failures = await runWrites([() => void (writes = kernel.compareSteering(claim, network, steering).puts)]);
    this.failures.push(...(await runWrites([...writes, ...redials])));
    this.earlyFlushes = [];
    // The policy switches first. Forgotten before that, a connection would be put on the dead WAN again.
    if (this.failures.length === 0)
      this.failures = await runWrites([...flushes, () => flushSets(claim.nftTable, stickySets)]);
    if (this.failures.length === 0) this.occupancy = occupancy;
    failing.save(multiWan.wans.filter((wan) => health.wan(wan).usable && !health.wan(wan).online).map(wanKey));
    this.parts.onSteered();
  }

  private restMeteredWans(site: Site, health: Health): void {
    const { multiWan, paths } = site;
    const metered = multiWan.wans.filter((wan) => wan.metered);
    const ranked = tunnelWans(site, health) ?? [];
    const busy =
      metered.length > 0
        ? [
            ...activeWans(multiWan, health.wan),
            ...activePaths(paths, health.path).map((path) => wanOfPath(path, ranked)),
          ]
        : [];
    for (const wan of multiWan.wans) this.monitor.setStandby(wanKey(wan), wan.metered && !busy.includes(wan));
  }

  /** A UDP tunnel follows its rule to another WAN. A TCP connection is tied to its source address. */
  private redialMoved(site: Site, health: Health): Write[] {
    const former = this.wansOfPaths;
    const ranked = tunnelWans(site, health) ?? [];
    const dialling = site.paths.filter(({ pairing }) => pairing.role === "Client" && pairing.protocol === "tcp");
    this.wansOfPaths = new Map(dialling.map((path) => [path.key, wanOfPath(path, ranked)?.number]));
    return dialling
      .filter(({ key }) => former.has(key) && former.get(key) !== this.wansOfPaths.get(key))
      .map(
        ({ key }) =>
          () =>
            this.parts.tunnels.reconnect(key),
      );
  }
}
