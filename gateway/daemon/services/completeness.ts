import type { Scope } from "../../services/scope.ts";

/** A daemon with no stored imports removes none for this long, unless it has heard every peer. */
const settlingMs = 60_000;

export type CompleteSlices = Record<"exports" | "imports", Set<string>>;

/** What has been read so far. */
export interface Progress {
  isClusterLoaded: boolean;
  /** Some of the resources that list the slices' namespaces may be still to come. */
  isSitePartial: boolean;
  hasHeardAll(scope: Scope): boolean;
}

/** Knows the slices whose exports, and whose imports, are all in the catalog. Only there does a missing name mean none. */
export class Completeness {
  slices: CompleteSlices = { exports: new Set(), imports: new Set() };

  constructor(private startMs: number) {}

  /** Counts as a start at that time, at which no peer has been heard. A standby gives Infinity. */
  restart(startMs: number): void {
    this.startMs = startMs;
    this.slices.imports.clear();
  }

  /** The result holds once the names that are marked now have been worked out. Give it to `accept` then. */
  judge(scopes: Iterable<Scope>, progress: Progress, nowMs: number): CompleteSlices {
    const exporting = [...scopes].filter(({ slice, namespaces }) => {
      if (namespaces?.length) return progress.isClusterLoaded;
      // After a start with no state, a slice's gateways may be read before the resource that lists its namespaces.
      return !namespaces || !progress.isSitePartial || this.slices.exports.has(slice);
    });
    const hasWaited = nowMs - this.startMs > settlingMs;
    const importing = exporting.filter((scope) => hasWaited || progress.hasHeardAll(scope));
    const namesOf = (some: Scope[]): Set<string> => new Set(some.map(({ slice }) => slice));
    return { exports: namesOf(exporting), imports: namesOf(importing) };
  }

  /** Returns whether anything is complete that was not before. */
  accept(slices: CompleteSlices): boolean {
    const former = this.slices;
    this.slices = slices;
    return (["exports", "imports"] as const).some((kind) => [...slices[kind]].some((one) => !former[kind].has(one)));
  }
}
