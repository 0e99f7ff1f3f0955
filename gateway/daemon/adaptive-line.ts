import { DelaySampler } from "../../cnf/tracking/delay-sampler.ts";
import { affordsExtraProbes } from "../../cnf/tracking/extra-probes.ts";
import type { Link } from "../../cnf/tracking/link.ts";
import type { DeviceCounters } from "../../native/netlink/counters.ts";
import { Alarm } from "../../native/timers/alarm.ts";
import { attentionOf, nextState, pauseMs } from "../../tc/adaptive/controller.ts";
import { loadKbps } from "../../tc/adaptive/history.ts";
import { firstState, loadWindowMs, type LineLimits, type LineState } from "../../tc/adaptive/state.ts";
import { directions, type Direction } from "../../tc/tree.ts";

/** A rate is written once it has risen by this much, so that most observations write nothing. */
const leastRise = 1.01;

export interface LinePorts {
  /** The one whose probes measure the line. Undefined while none can. */
  link(): Link | undefined;
  counters(): DeviceCounters | undefined;
  isMetered(): boolean;
  isOverBudget(): boolean;
  setShare(direction: Direction, share: number): void;
}

/** Runs the controller of one WAN with `adaptive`: gives it the line's load and delay, and writes its rates. */
export class AdaptiveLine {
  state: LineState = firstState;
  /** As last written. */
  readonly shares: Record<Direction, number> = { upload: 1, download: 1 };
  private readonly sampler = new DelaySampler();
  private readonly alarm = new Alarm(() => this.observe());
  private measured: Link | undefined;
  /** The directions that were written since `rewrite`. */
  private readonly written = new Set<Direction>();

  constructor(
    readonly limits: LineLimits,
    private readonly ports: LinePorts,
  ) {
    this.alarm.ringBy(0);
  }

  /** Call this after each pass, which may have written a tree with the rates from its start. */
  rewrite(): void {
    for (const direction of this.written) this.ports.setShare(direction, this.shares[direction]);
    this.written.clear();
  }

  /** Puts the stated rates back, as nothing would raise a lower one. */
  stop(): void {
    this.alarm.stop();
    this.sampler.rest();
    for (const direction of directions)
      if (this.shares[direction] < 1 || this.written.has(direction)) this.ports.setShare(direction, 1);
  }

  private observe(): void {
    const { ports, limits, sampler } = this;
    const atMs = performance.now();
    const link = ports.link();
    const counters = ports.counters();
    // The other address family has other targets, and so another baseline.
    if (link && link !== this.measured) {
      this.state = { ...firstState, rates: this.state.rates, measuredMs: this.state.measuredMs };
      this.measured = link;
      sampler.rest();
    }
    if (counters) {
      const counts = { atMs, upload: counters.sentBytes, download: counters.receivedBytes };
      this.state = nextState(this.state, { counts, delays: link ? sampler.take(link) : [] }, limits);
      for (const direction of directions) this.write(direction);
    }
    const attention = link && counters ? attentionOf(this.state, limits) : "idle";
    const areProbesCostly = ports.isMetered() || link?.probed.tracking.method !== "ping";
    const waitMs = pauseMs(attention, areProbesCostly);
    const loads = directions.map((direction) => loadKbps(this.state.history, direction, atMs - loadWindowMs, atMs));
    const isWanted = attention !== "idle" && !ports.isOverBudget();
    if (link && isWanted && affordsExtraProbes(link.probed.tracking, waitMs, Math.max(...loads))) sampler.probe(link);
    else sampler.rest();
    this.alarm.ringBy(atMs + waitMs);
  }

  private write(direction: Direction): void {
    const { share } = this.state.rates[direction];
    const former = this.shares[direction];
    if (share === former || (share > former && share < Math.min(1, former * leastRise))) return;
    this.shares[direction] = share;
    this.written.add(direction);
    this.ports.setShare(direction, share);
  }
}
