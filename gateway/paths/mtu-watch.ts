import { searchMtu, type Trial } from "./mtu-search.ts";

const intervalMs = { usual: 10_000, sparing: 10 * 60_000 } as const;

/** Measures one path's MTU when it comes up or moves, and again while it is in use or is found narrow. */
export class MtuWatch {
  /** Undefined until a search has ended. It stands in after a move, until the next has. */
  found: number | undefined;
  /** The start of the search that `found` is from. Undefined if the path has since moved or fallen. */
  foundMs: number | undefined;
  /** When a size that used to pass was last lost. */
  doubtedMs = -Infinity;
  private search: { startMs: number; isSettled: boolean; isRunning: boolean } | undefined;
  private wantedSinceMs = -Infinity;

  forget(): void {
    this.search = undefined;
    this.foundMs = undefined;
  }

  /** Asks for a search that starts at this time or later. */
  renew(sinceMs: number): void {
    this.wantedSinceMs = Math.max(this.wantedSinceMs, sinceMs);
  }

  /** `isSparing` is for an idle path on a metered WAN. */
  isDue(nowMs: number, isWatched: boolean, isSparing: boolean): boolean {
    const { search } = this;
    if (!search) return true;
    if (search.isRunning) return false;
    const waitMs = isSparing && search.isSettled ? intervalMs.sparing : intervalMs.usual;
    const isStale = nowMs - search.startMs > waitMs && (!search.isSettled || isWatched);
    return isStale || search.startMs < this.wantedSinceMs;
  }

  /** Resolves to whether it has found anything. */
  async measure(trial: Trial, most: number, startMs: number): Promise<boolean> {
    const search = (this.search = { startMs, isSettled: false as boolean, isRunning: true as boolean });
    const former = this.found ?? most;
    const found = await searchMtu(
      async (bytes) => {
        const outcome = search === this.search ? await trial(bytes) : "unclear";
        if (outcome === "lost" && bytes <= former) this.doubtedMs = startMs;
        return outcome;
      },
      most,
      former,
    );
    search.isSettled = found !== undefined;
    search.isRunning = false;
    if (search !== this.search || found === undefined) return false;
    this.found = found;
    this.foundMs = startMs;
    return true;
  }
}
