// Tells an active gateway that its standby has not died but taken over, when the two cannot hear each other. Each then
// takes the tunnels from the other, and that is the only sign. It does no I/O.

/** A standby that takes over has replaced most sessions within this long. */
const takeoverMs = 5000;
/** The two have taken the tunnels from each other again within this long. What happens later has another cause. */
const suspicionMs = 20_000;
/** How long to stay down. If the other has died meanwhile, the site waits this long, so it is not doubled for ever. */
const deferralsMs = [30_000, 60_000] as const;

interface Suspicion {
  sinceMs: number;
  /** How often each path that was up has fallen since. */
  falls: Map<string, number>;
  up: ReadonlySet<string>;
}

export class Displacement {
  private suspicion: Suspicion | undefined;
  private deferrals = 0;
  /** The paths that were taken before this gateway stepped down. */
  private taken: string[] = [];

  get isWatching(): boolean {
    return this.suspicion !== undefined;
  }

  /** A standby that could take over has gone silent, while these paths were up. */
  onStandbyLost(upPaths: readonly string[], nowMs: number): void {
    this.suspicion = { sinceMs: nowMs, falls: new Map(upPaths.map((path) => [path, 0])), up: new Set(upPaths) };
  }

  /** This gateway is active again after it had stepped down. One more loss of its paths is enough. */
  onRetry(nowMs: number): void {
    this.suspicion = { sinceMs: nowMs, falls: new Map(this.taken.map((path) => [path, 1])), up: new Set() };
  }

  /** A partner is heard, or this gateway's own links have changed, which explains a loss of paths. */
  clear(): void {
    this.suspicion = undefined;
    this.deferrals = 0;
  }

  /**
   * Takes in the paths that are up. Returns for how long to step down, if most paths fell with the standby, and have since
   * come back and fallen again.
   */
  observe(upPaths: readonly string[], nowMs: number): number | undefined {
    const { suspicion } = this;
    if (!suspicion) return undefined;
    const { sinceMs, falls } = suspicion;
    const haveMostFallen = (times: number): boolean =>
      2 * [...falls.values()].filter((count) => count >= times).length > falls.size;
    if (nowMs - sinceMs > (haveMostFallen(1) ? suspicionMs : takeoverMs)) {
      this.clear();
      return undefined;
    }
    const up = new Set(upPaths);
    for (const [path, count] of falls) if (suspicion.up.has(path) && !up.has(path)) falls.set(path, count + 1);
    suspicion.up = up;
    if (!haveMostFallen(2)) return undefined;
    this.taken = [...falls].flatMap(([path, count]) => (count >= 2 ? path : []));
    this.suspicion = undefined;
    return deferralsMs[Math.min(this.deferrals++, deferralsMs.length - 1)];
  }
}
