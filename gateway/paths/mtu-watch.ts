import { mtuSearch, type TrialOutcome } from "./mtu-search.ts";

const intervalMs = { usual: 10_000, sparing: 10 * 60_000 } as const;

/** Sends one packet of that size, and later gives the outcome. */
export type SendTrial = (bytes: number, onOutcome: (outcome: TrialOutcome) => void) => void;

interface Search {
  startMs: number;
  isRunning: boolean;
  /** It has ended with a result. */
  isSettled: boolean;
}

/** Measures one path's MTU when it comes up or moves, and again while it is in use or is found narrow. */
export class MtuWatch {
  /** Undefined until a search has ended. After a move it stays in use until the next search has ended. */
  found: number | undefined;
  /** The start of the search that `found` is from. Undefined if the path has since moved or fallen. */
  foundMs: number | undefined;
  /** When a size that used to pass was last lost. */
  doubtedMs = -Infinity;
  private search: Search | undefined;
  private wantedSinceMs = -Infinity;

  /** The running search has lost a size that used to pass. */
  get isInDoubt(): boolean {
    return this.search?.isRunning === true && this.doubtedMs >= this.search.startMs;
  }

  forget(): void {
    this.search = undefined;
    this.foundMs = undefined;
  }

  /** Asks for a search that starts at this time or later. */
  renew(sinceMs: number): void {
    this.wantedSinceMs = Math.max(this.wantedSinceMs, sinceMs);
  }

  /** Whether to start a search. `isWatched`: the path is in use or narrow. `isSparing`: it is metered and little used. */
  isDue(nowMs: number, isWatched: boolean, isSparing: boolean): boolean {
    const { search } = this;
    if (!search) return true;
    if (search.isRunning) return false;
    const waitMs = isSparing && search.isSettled ? intervalMs.sparing : intervalMs.usual;
    const isStale = nowMs - search.startMs > waitMs && (!search.isSettled || isWatched);
    return isStale || search.startMs < this.wantedSinceMs;
  }

  /** Starts a search, and calls `onFound` if it ends with a result. `forget` abandons it. */
  measure(sendTrial: SendTrial, most: number, startMs: number, onFound: () => void): void {
    const search: Search = { startMs, isRunning: true, isSettled: false };
    this.search = search;
    const former = this.found ?? most;
    const steps = mtuSearch(most, former);
    const proceed = (step: IteratorResult<number, number | undefined>): void => {
      if (search !== this.search) return;
      if (step.done) return this.finish(search, step.value, onFound);
      sendTrial(step.value, (outcome) => {
        if (outcome === "lost" && step.value <= former) this.doubtedMs = startMs;
        proceed(steps.next(outcome));
      });
    };
    proceed(steps.next());
  }

  private finish(search: Search, found: number | undefined, onFound: () => void): void {
    search.isRunning = false;
    search.isSettled = found !== undefined;
    if (found === undefined) return;
    this.found = found;
    this.foundMs = search.startMs;
    onFound();
  }
}
