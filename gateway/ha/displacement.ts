// Tells an active gateway that its standby has not died but taken over, when the two cannot hear each other. Each then
// takes the tunnels from the other, and that is the only sign. It does no I/O.

/** A standby that takes over has replaced all sessions within this long. */
const takeoverMs = 5000;
/** A path that falls within this long of coming back has been taken again. One that stays up ends the suspicion. */
const steadyMs = 15_000;
/** How long to stay down. If the other has died meanwhile, the site waits this long, so it is not doubled for ever. */
const deferralsMs = [30_000, 60_000] as const;

export class Displacement {
  private suspicion: { sinceMs: number; unfallen: Set<string>; upSinceMs: Map<string, number> } | undefined;
  private deferrals = 0;

  get isWatching(): boolean {
    return this.suspicion !== undefined;
  }

  /** A standby that could take over has gone silent, while these paths were up. */
  onStandbyLost(upPaths: readonly string[], nowMs: number): void {
    if (upPaths.length > 0) this.suspicion = { sinceMs: nowMs, unfallen: new Set(upPaths), upSinceMs: new Map() };
  }

  /** This gateway is active again after it had stepped down. One more loss of its paths is enough. */
  onRetry(nowMs: number): void {
    this.suspicion = { sinceMs: nowMs, unfallen: new Set(), upSinceMs: new Map() };
  }

  /** A partner is heard, or this gateway's own links have changed, which explains a loss of paths. */
  clear(): void {
    this.suspicion = undefined;
    this.deferrals = 0;
  }

  /**
   * Takes in the paths that are up. Returns for how long to step down, if all paths fell with the standby, and one has
   * come back and fallen again.
   */
  observe(upPaths: readonly string[], nowMs: number): number | undefined {
    if (!this.suspicion) return undefined;
    const { sinceMs, unfallen, upSinceMs } = this.suspicion;
    const isSteady = [...upSinceMs.values()].some((upMs) => nowMs - upMs > steadyMs);
    if (isSteady || (unfallen.size > 0 && nowMs - sinceMs > takeoverMs)) return void this.clear();
    for (const path of unfallen) if (!upPaths.includes(path)) unfallen.delete(path);
    const fallen = [...upSinceMs.keys()].filter((path) => !upPaths.includes(path));
    for (const path of fallen) upSinceMs.delete(path);
    for (const path of upPaths) if (!unfallen.has(path) && !upSinceMs.has(path)) upSinceMs.set(path, nowMs);
    if (fallen.length === 0 || unfallen.size > 0) return undefined;
    this.suspicion = undefined;
    return deferralsMs[Math.min(this.deferrals++, deferralsMs.length - 1)];
  }
}
