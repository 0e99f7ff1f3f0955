/** Longer than any path's delay, so that a late report of a daemon that has restarted is not a return. */
const overtakingMs = 2000;
/** One return could be a downgrade, as the last release has no instance id. */
const leastReturns = 2;
const memoryMs = 60_000;
const mostInstances = 16;

/**
 * Tells whether two daemons take turns as a gateway's peer. Each has a random instance id for as long as it runs, which
 * no NAT and no move between WANs changes. After a restart the former id is never heard again; with two daemons it
 * returns.
 */
export class DuplicateDetector {
  /** When another instance took over from each. */
  private readonly displacedMs = new Map<number | undefined, number>();
  private latest: { instance: number | undefined } | undefined;
  private returnsMs: number[] = [];

  hear(instance: number | undefined, nowMs: number): void {
    const { latest, displacedMs } = this;
    if (latest && latest.instance !== instance) {
      if (!displacedMs.has(latest.instance)) displacedMs.set(latest.instance, nowMs);
      if (nowMs - (displacedMs.get(instance) ?? nowMs) > overtakingMs) {
        this.returnsMs = [...this.returnsMs, nowMs].slice(-leastReturns);
        displacedMs.delete(instance);
      }
      if (displacedMs.size > mostInstances) displacedMs.delete(displacedMs.keys().next().value);
    }
    this.latest = { instance };
  }

  areHeard(nowMs: number): boolean {
    return this.returnsMs.filter((atMs) => nowMs - atMs < memoryMs).length >= leastReturns;
  }
}
