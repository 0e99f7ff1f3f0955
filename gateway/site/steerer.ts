import type { NumberedWan } from "../../cnf/model.ts";
import { departures, occupancyOf, type Occupancy } from "../../cnf/routing/departures.ts";
import { activeWans, type WanHealth } from "../../cnf/routing/policy.ts";
import { wanKey } from "../../cnf/routing/wans.ts";
import { Monitor, presumedHealth } from "../../cnf/tracking/monitor.ts";
import { runWrites, type PlanEntry, type Write } from "../../native/converge/comparison.ts";
import { Ledger } from "../../native/converge/ledger.ts";
import { forgetConnections } from "../../native/netlink/conntrack.ts";
import { flushSets } from "../../native/nftables/program.ts";
import type { Network } from "../../native/values/network.ts";
import type { Tunnels } from "../engines/tunnels.ts";
import { Pilots } from "../paths/pilots.ts";
import { uplinksOf } from "../paths/uplinks.ts";
import type { Path } from "../slices/model.ts";
import type { Heading } from "../slices/steering.ts";
import type { Store } from "../store/store.ts";
import { healthOf, planSteering, watchedLinks } from "./health.ts";
import type { SiteKernel } from "./kernel.ts";
import { Loop } from "./loop.ts";
import type { Site } from "./site.ts";

export interface SteererParts {
  kernel: SiteKernel;
  tunnels: Tunnels;
  store: Store;
  isRetiring: (path: Path) => boolean;
  /** The site whose guards stand, and the network as last read. */
  applied(): { site: Site; network: Network } | undefined;
  onRepair: (entry: PlanEntry) => void;
  /** A write has failed, after a round in which none did. Only a pass tries again. */
  onRefused(): void;
  onSteered(): void;
}

/** The short road from a change of link health to the kernel. It never waits for a pass. */
export class Steerer {
  failures: string[] = [];
  readonly loop = new Loop(() => this.steer());
  readonly monitor: Monitor;
  readonly pilots: Pilots;
  private readonly ledger: Ledger;
  private occupancy: Occupancy | undefined;
  private earlyFlushes: Write[] = [];

  constructor(private readonly parts: SteererParts) {
    const { kernel, tunnels, store, isRetiring } = parts;
    this.ledger = new Ledger(parts.onRepair);
    const onChange = (): void => this.loop.request();
    // A restart must not send traffic back to the WANs that were failing.
    this.monitor = new Monitor(onChange, store.failingWans.value);
    this.pilots = new Pilots({ socket: kernel.socket, tunnels, keys: store.keys, isRetiring, onChange });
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
    this.pilots.stop();
  }

  private async steer(): Promise<void> {
    const { kernel, store } = this.parts;
    const applied = this.parts.applied();
    if (!applied) return;
    const { site, network } = applied;
    const { claim, multiWan } = site;
    this.monitor.watch(watchedLinks(site, network));
    const health = healthOf(this.monitor, network);
    const roundTripMs = (wan: NumberedWan): number | undefined =>
      this.monitor.details(wanKey(wan))?.record.roundTrip.smoothedMs;
    this.pilots.follow(site, network, uplinksOf(multiWan, site.roles.implicitUplinks[0], network, health, roundTripMs));
    const { headings } = this.pilots;
    const steering = planSteering(site, network, health, headings);
    const occupancy = occupancyOf(multiWan, claim, health);
    // Before this run, connections may have been put on any WAN.
    const before =
      this.occupancy ??
      occupancyOf(multiWan, claim, (wan) => ({ ...presumedHealth(true, wan.tracking), online: true }));
    const { marks, stickySets } = departures(before, occupancy, claim);
    const flushes: Write[] = marks.map((mark) => () => forgetConnections(mark));
    this.restMeteredWans(site, health, headings);

    let writes: Write[] = [];
    this.earlyFlushes = [...flushes];
    const compare = (): void => {
      const { routing, policies } = kernel.compareSteering(claim, network, steering);
      this.ledger.open([...routing.entries, ...policies.entries]);
      // Routes, rules and a word to the peers take microseconds and nft milliseconds, so they go first.
      writes = [...routing.puts, ...routing.removals, () => this.pilots.act(), ...policies.puts];
    };
    const failures = await runWrites([compare]);
    failures.push(...(await runWrites(this.ledger.booking(writes))));
    this.earlyFlushes = [];
    // The policy switches first. Forgotten before that, a connection would be put on the dead WAN again.
    if (failures.length === 0)
      failures.push(...(await runWrites([...flushes, () => flushSets(claim.nftTable, stickySets)])));
    if (failures.length === 0) this.occupancy = occupancy;
    else if (this.failures.length === 0) this.parts.onRefused();
    this.failures = failures;
    store.failingWans.save(multiWan.wans.filter((wan) => health(wan).usable && !health(wan).online).map(wanKey));
    this.pilots.save();
    this.parts.onSteered();
  }

  private restMeteredWans({ multiWan }: Site, health: WanHealth, headings: readonly Heading[]): void {
    const carrying = headings.flatMap(({ isActive, uplink }) => (isActive ? (uplink?.wan ?? []) : []));
    const busy = multiWan.wans.some(({ metered }) => metered) ? [...activeWans(multiWan, health), ...carrying] : [];
    for (const wan of multiWan.wans) this.monitor.setStandby(wanKey(wan), wan.metered && !busy.includes(wan));
  }
}
