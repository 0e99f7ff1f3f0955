import { PathManager, type PathSite } from "../../gateway/paths/manager.ts";
import type { Alarm, PathPorts } from "../../gateway/paths/ports.ts";
import type { PathDecision } from "../../gateway/slices/steering.ts";
import { nextBeatMs } from "../../native/timers/beat.ts";
import { EchoSocket } from "./echo.ts";
import type { Site } from "./site.ts";

/** From a request to the write, as in gateway/daemon/steerer.ts. */
const steeringMs = 0.5;
const epochMs = Date.UTC(2030, 0);

/** One run of a site's daemon: the product's `PathManager` on simulated ports, and the steering that calls it. */
export class Daemon {
  readonly paths: PathManager;
  /** By port. */
  readonly sockets = new Map<number, EchoSocket>();
  private readonly startMs: number;
  private stalledUntilMs = 0;
  private isSteeringDue = false;
  private hasEnded = false;
  private followed: PathSite | undefined;
  /** The decisions for the site's one gateway, as they were last given out. */
  private written: PathDecision[] = [];

  constructor(readonly site: Site) {
    this.startMs = site.world.scheduler.nowMs;
    this.paths = new PathManager(this.ports(), () => this.requestSteering());
    this.requestSteering();
  }

  get isStalled(): boolean {
    return this.site.world.scheduler.nowMs < this.stalledUntilMs;
  }

  /** Its timers and sockets wait. Its tunnels go on. */
  stall(forMs: number): void {
    this.stalledUntilMs = Math.max(this.stalledUntilMs, this.site.world.scheduler.nowMs + forMs);
  }

  end(): void {
    this.paths.stop();
    this.hasEnded = true;
  }

  /** Runs something in the daemon's process: now, or when its stall ends. */
  run(action: () => void): void {
    if (this.isStalled) this.site.world.scheduler.at(this.stalledUntilMs, () => this.run(action));
    else if (!this.hasEnded) action();
  }

  requestSteering(): void {
    if (this.isSteeringDue) return;
    this.isSteeringDue = true;
    this.after(steeringMs, () => {
      const { site, paths } = this;
      this.isSteeringDue = false;
      if (site.model === this.followed) {
        const changed = paths.update(site.uplinks);
        if (changed.length > 0) this.written = changed;
      } else {
        this.followed = site.model;
        paths.follow(site.model, site.devices, site.uplinks);
        this.written = paths.decisions;
      }
      site.steer(this.written);
      paths.act();
      paths.saveKeys();
    });
  }

  private after(delayMs: number, action: () => void): void {
    this.site.world.scheduler.after(delayMs, () => this.run(action));
  }

  /** As `performance.now()`, it starts again with each process. */
  private nowMs(): number {
    return this.site.world.scheduler.nowMs - this.startMs + 500;
  }

  private alarm(onRing: () => void): Alarm {
    let pending: { dueMs: number } | undefined;
    return {
      ringBy: (dueMs) => {
        if (pending && dueMs >= pending.dueMs) return;
        const own = { dueMs };
        pending = own;
        this.after(Math.max(0, Math.ceil(dueMs - this.nowMs())), () => {
          if (pending !== own) return;
          pending = undefined;
          onRing();
          if (!this.isSteeringDue) this.site.world.checks.compareDecisions(this.written, this.paths.decisions);
        });
      },
      stop: () => {
        pending = undefined;
      },
    };
  }

  private ports(): PathPorts {
    const { site } = this;
    const { scheduler, random } = site.world;
    const tell = (plans) => plans.forEach((plan) => site.tunnelOn(plan.path.port).follow(plan));
    return {
      clock: {
        nowMs: () => this.nowMs(),
        wallMs: () => epochMs + Math.floor(scheduler.nowMs),
        nextBeatMs,
        alarm: (onRing) => this.alarm(onRing),
        after: (delayMs, action) => this.after(delayMs, action),
      },
      probes: { open: ({ port }, _, onEcho) => new EchoSocket(this, site.tunnelOn(port), onEcho) },
      counters: {
        packets: () => {
          const counts = new Map();
          for (const { port, counts: own } of site.tunnels)
            counts.set(port, { received: own.received, sent: own.sent });
          return counts;
        },
        queues: ({ port }) => ({ drops: site.tunnelOn(port).queue.drops, backlogBytes: 0 }),
        tcpSegments: ({ port }) => {
          const { session } = site.tunnelOn(port);
          return session && { id: Buffer.alloc(0), ...(site.isClient ? session.up : session.down).segments };
        },
      },
      tunnels: {
        report: ({ port }) => site.tunnelOn(port).report,
        run: tell,
        update: tell,
      },
      keyStore: site.keyStore,
      randomBelow: (count) => random.below(count),
      channel: { revision: () => 0, observe: () => undefined },
      partner: {
        isQuiet: false,
        get hasStandby() {
          return site.setup.hasStandby ?? false;
        },
      },
      isRetiring: () => false,
      canRedirect: () => site.setup.canRedirect ?? true,
      canHash: () => site.setup.canHash ?? true,
    };
  }
}
