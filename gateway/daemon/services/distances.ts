import type { GatewayState } from "../../paths/state.ts";
import { distancesMs } from "../../services/model.ts";

/** For this long after a start, a gateway that has not come up yet is not taken for dead. */
const startingMs = 15_000;
/** A round trip counts as changed only beyond both of these, or two sites that are as near would take turns. */
const hysteresis = { leastMs: 2, ratio: 0.2 } as const;

/** How far each gateway's peer is, by the round trip of its active path. */
export class Distances {
  private byGateway = new Map<string, number>();
  private readonly wereUp = new Set<string>();

  constructor(private startMs: number) {}

  /** Counts as a start at that time. A standby gives Infinity: it has no tunnels, and so takes no peer for dead. */
  restart(startMs: number): void {
    this.startMs = startMs;
    this.wereUp.clear();
  }

  of(gatewayKey: string): number {
    return this.byGateway.get(gatewayKey) ?? distancesMs.down;
  }

  isUp(gatewayKey: string): boolean {
    return this.of(gatewayKey) < distancesMs.unknown;
  }

  /**
   * Takes in the keys of the gateways that can run, and the states of those that do. Returns the gateways whose distance
   * has changed, by key, and whether each was up.
   */
  follow(
    keys: Iterable<string>,
    states: ReadonlyMap<string, GatewayState>,
    nowMs: number,
  ): Map<string, { wasUp: boolean }> {
    const former = this.byGateway;
    this.byGateway = new Map([...keys].map((key) => [key, this.measure(key, states.get(key)?.paths ?? [], nowMs)]));
    const changed = [...former.keys(), ...this.byGateway.keys()].filter(
      (key) => former.get(key) !== this.byGateway.get(key),
    );
    return new Map(changed.map((key) => [key, { wasUp: (former.get(key) ?? distancesMs.down) < distancesMs.unknown }]));
  }

  private measure(key: string, paths: GatewayState["paths"], nowMs: number): number {
    const path = paths.find(({ isUp, isActive }) => isUp && isActive) ?? paths.find(({ isUp }) => isUp);
    if (!path)
      return !this.wereUp.has(key) && nowMs - this.startMs < startingMs ? distancesMs.unknown : distancesMs.down;
    this.wereUp.add(key);
    const [formerMs, measuredMs] = [this.of(key), Math.min(60_000, Math.round(path.roundTripMs ?? 0))];
    const isAsBefore = Math.abs(measuredMs - formerMs) <= Math.max(hysteresis.leastMs, hysteresis.ratio * measuredMs);
    return isAsBefore ? formerMs : measuredMs;
  }
}
