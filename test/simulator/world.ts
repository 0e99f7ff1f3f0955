import { Checks } from "./checks.ts";
import { Internet } from "./internet.ts";
import { Random } from "./random.ts";
import { Scheduler } from "./scheduler.ts";
import { Site, type SiteSetup } from "./site.ts";

export const second = 1000;
export const minute = 60 * second;
export const hour = 60 * minute;

export interface WorldSetup {
  seed?: number;
  /** By default two. */
  paths?: number;
  protocol?: "udp" | "tcp";
  client?: SiteSetup;
  server?: SiteSetup;
  /** Is told each disturbance, and each change of a site's state. */
  trace?: (line: string) => void;
}

/** Small packets in both directions, each of another flow. */
export interface Traffic {
  /** Waits for those under way, and gives how many did not arrive. */
  stop(): { lost: number };
}

function describe({ state, tunnels }: Site): string {
  const paths = state.paths.map(({ path, isActive, standing, isAvoided }, index) => {
    const { steeredWan, keys } = tunnels[index];
    const words = [standing, steeredWan?.name, state.paths[index].address, keys, isAvoided && "avoided"];
    return `${isActive ? "*" : " "}${path.port} ${words.filter(Boolean).join(" ")}`;
  });
  return `${paths.join(" | ")}${state.oldKeysSinceMs === undefined ? "" : " | has old keys"}`;
}

/** Two sites with one gateway between them. `Checks` watches every run, and throws from it. */
export class World {
  readonly scheduler = new Scheduler();
  readonly random: Random;
  readonly internet: Internet;
  readonly protocol: "udp" | "tcp";
  readonly ports: number[];
  readonly client: Site;
  readonly server: Site;
  readonly sites: Site[];
  /** Names of keys with which no handshake succeeds, as under a wrong clock. */
  readonly brokenKeys = new Set<string>();
  readonly checks: Checks;
  /** When something last happened to the sites or their links. */
  disturbedMs = 0;
  skippedMs = 0;
  private readonly traced = new Map<Site, string>();

  constructor(private readonly setup: WorldSetup = {}) {
    this.random = new Random(setup.seed ?? 1);
    this.internet = new Internet(this.scheduler, this.random);
    this.protocol = setup.protocol ?? "udp";
    this.ports = Array.from({ length: setup.paths ?? 2 }, (_, id) => 30_001 + id);
    this.client = new Site(this, "client", setup.client ?? {});
    this.server = new Site(this, "server", setup.server ?? {});
    this.sites = [this.client, this.server];
    this.checks = new Checks(this);
    this.server.start();
    // The two daemons' ticks must not be in step.
    this.scheduler.after(1 + this.random.below(second), () => this.client.start());
  }

  get nowMs(): number {
    return this.scheduler.nowMs;
  }

  /** Each path is at its home and good, the first carries the traffic, and only the newest keys are left. */
  get isSettled(): boolean {
    const { client, server } = this;
    const isHome = client.tunnels.every(({ session }, id) => {
      // A single path stays with an address that works.
      const isAtAddress = this.ports.length === 1 || session?.serverWan === server.wans[id % server.wans.length];
      return isAtAddress && session?.sourceWan === client.wans[id % client.wans.length];
    });
    return (
      isHome &&
      this.sites.every(
        ({ state }) =>
          state?.paths[0].isActive &&
          state.oldKeysSinceMs === undefined &&
          state.avoided.length === 0 &&
          state.paths.every(({ standing, defect, isAvoided }) => standing === "good" && !defect && !isAvoided),
      )
    );
  }

  run(forMs: number): void {
    this.scheduler.run(forMs);
  }

  /** Runs until the condition holds, and returns how long that took. Throws if it takes longer than `withinMs`. */
  until(what: string, holds: () => unknown, withinMs: number = minute): number {
    const startMs = this.nowMs;
    while (!holds()) {
      const waitedMs = this.nowMs - startMs;
      if (waitedMs >= withinMs) throw new Error(`Waited ${withinMs / second} s in vain until ${what}.`);
      this.run(Math.min(second, Math.max(10, Math.floor(waitedMs / 50))));
    }
    return this.nowMs - startMs;
  }

  untilSettled(withinMs: number = minute): number {
    return this.until("the paths are settled", () => this.isSettled, withinMs);
  }

  /**
   * Passes over a steady stretch without playing its probes: the clock jumps, and each daemon hears its peer's last
   * report again. The product's memories age as they would, and its counts of probes stand still. The paths must be
   * settled and idle, and the links without fault.
   */
  skip(forMs: number): void {
    // An MTU search must not be cut in two, and it waits up to 3 s for an answer.
    this.run(4 * second);
    const endMs = this.nowMs + minute;
    while (this.internet.inFlight > 0 && this.nowMs < endMs) this.run(7);
    // On slow links there may be a probe under way at all times.
    if (this.internet.inFlight > 0 || !this.isSettled) return;
    this.scheduler.jump(forMs);
    this.skippedMs += forMs;
    this.trace(`skipped ${Math.round(forMs / second)} s`);
    for (const { daemon } of this.sites) for (const socket of daemon.sockets.values()) socket.repeatLastRequest();
  }

  startTraffic(packetsPerSecond: number = 20): Traffic {
    let isRunning = true;
    let missing = 0;
    let flow = 0;
    const onArrival = (): unknown => missing--;
    this.scheduler.every(second / packetsPerSecond, () => {
      if (!isRunning) return false;
      missing += this.sites.length;
      flow += 33;
      for (const site of this.sites) site.tunnelFor(flow)?.send(200, onArrival);
      return true;
    });
    return {
      stop: () => {
        isRunning = false;
        this.run(2 * second);
        return { lost: missing };
      },
    };
  }

  /** Makes the keys of that name fail, and returns a function that mends them. */
  breakKeys(name: string): () => void {
    this.disturb(`the keys ${name} do not work`);
    this.brokenKeys.add(name);
    return () => {
      this.disturb(`the keys ${name} work`);
      this.brokenKeys.delete(name);
    };
  }

  disturb(what: string): void {
    this.disturbedMs = this.nowMs;
    this.trace(what);
  }

  onSteered(site: Site): void {
    if (!this.setup.trace) return;
    const line = describe(site);
    if (line !== this.traced.get(site)) this.trace(`    ${site.name} ${line}`);
    this.traced.set(site, line);
  }

  private trace(line: string): void {
    this.setup.trace?.(`${(this.nowMs / second).toFixed(3).padStart(12)} ${line}`);
  }
}

export function settledWorld(setup?: WorldSetup): World {
  const world = new World(setup);
  world.untilSettled();
  return world;
}
