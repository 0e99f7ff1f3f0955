import { wanMark } from "../../cnf/routing/numbers.ts";
import { rankWans } from "../../cnf/routing/policy.ts";
import { wanKey } from "../../cnf/routing/wans.ts";
import { Monitor } from "../../cnf/tracking/monitor.ts";
import { runWrites, type Write } from "../../native/converge/comparison.ts";
import { forgetConnections } from "../../native/netlink/conntrack.ts";
import { families } from "../../native/values/address.ts";
import type { Mark } from "../../native/values/claim.ts";
import type { Network } from "../../native/values/network.ts";
import type { Tunnels } from "../engines/tunnels.ts";
import { wanOfPath } from "../slices/steering.ts";
import { planSteering, watchedLinks, type Health } from "./health.ts";
import type { SiteKernel } from "./kernel.ts";
import { Loop } from "./loop.ts";
import type { Site } from "./site.ts";

/** The short road from a change of link health to the kernel. It never waits for a pass. */
export class Steerer {
  failures: string[] = [];
  readonly loop = new Loop(() => this.steer());
  readonly monitor = new Monitor(() => this.loop.request());
  readonly health: Health = {
    wan: (wan) => this.monitor.health(wanKey(wan)),
    path: (path) => this.monitor.health(path.key),
  };
  /** The marks of the WANs that connections may be on. */
  private inUse = new Map<number, Mark>();
  private wansOfPaths = new Map<string, number | undefined>();

  /** `applied` gives the site whose guards stand, and the network as last read. */
  constructor(
    private readonly kernel: SiteKernel,
    private readonly tunnels: Tunnels,
    private readonly applied: () => { site: Site; network: Network } | undefined,
    private readonly onSteered: () => void,
  ) {}

  async stop(): Promise<void> {
    await this.loop.stop();
    this.monitor.watch([]);
  }

  private async steer(): Promise<void> {
    const applied = this.applied();
    if (!applied) return;
    const { site, network } = applied;
    this.monitor.watch(watchedLinks(site, network, ({ key }) => this.tunnels.report(key).state === "connected"));
    const steering = planSteering(site, network, this.health);
    // The policy switches first. Forgotten before that, a connection would be put on the dead WAN again.
    const afterwards = [...this.forgetAbandoned(site), ...this.redialMoved(site)];
    let writes: Write[] = [];
    const unread = await runWrites([
      () => void (writes = this.kernel.compareSteering(site.claim, network, steering).puts),
    ]);
    this.failures = [...unread, ...(await runWrites([...writes, ...afterwards]))];
    this.onSteered();
  }

  private forgetAbandoned({ wans, claim }: Site): Write[] {
    const former = this.inUse;
    const marks = families
      .flatMap((family) => rankWans(wans, family, this.health.wan))
      .map(({ number }) => wanMark(claim, number));
    this.inUse = new Map(marks.map((mark) => [mark.value, mark]));
    return [...former.values()]
      .filter(({ value }) => !this.inUse.has(value))
      .map((mark) => () => forgetConnections(mark));
  }

  /** A UDP tunnel follows its rule to another WAN. A TCP connection is tied to its source address. */
  private redialMoved({ wans, paths }: Site): Write[] {
    const former = this.wansOfPaths;
    const ranked = rankWans(wans, 4, this.health.wan);
    const dialling = paths.filter(({ pairing }) => pairing.role === "Client" && pairing.protocol === "tcp");
    this.wansOfPaths = new Map(dialling.map((path) => [path.key, wanOfPath(path, ranked)?.number]));
    return dialling
      .filter(({ key }) => former.has(key) && former.get(key) !== this.wansOfPaths.get(key))
      .map(
        ({ key }) =>
          () =>
            this.tunnels.reconnect(key),
      );
  }
}
