import { isDeepStrictEqual } from "node:util";
import { problem, type Problem } from "../../native/errors/problem.ts";
import { ApiError } from "../kube/api.ts";
import { kindOf, pathOf } from "../kube/objects.ts";
import { copyKey, importsFile, packWithinSecret, usageFile, type StateCopy } from "../store/copy.ts";
import type { LocalCluster } from "./local-cluster.ts";

/** The imports change with every endpoint of every peer, and the counts with traffic, so those alone wait. */
const pauseMs = { changed: 500, failed: 5000, minor: 30_000, unchanged: 300_000 } as const;

/**
 * Keeps a copy of the state in a Secret of this cluster, for the pod that replaces this one. It only ever patches that
 * one Secret, so the account need not be able to read or create any. For the same reason it cannot see the Secret
 * being emptied, and writes it again now and then.
 */
export class StateSecret {
  problems: Problem[] = [];
  private saved: StateCopy | undefined;
  private hasFailed = false;
  private triedMs = -Infinity;
  private writing: Promise<void> | undefined;

  constructor(
    private readonly name: string,
    private readonly local: LocalCluster,
    private readonly scheduleRound: (delayMs: number) => void,
  ) {}

  /** Starts a write if one is due, and else schedules a round for when it is. A failure appears in `problems`. */
  keep(copy: StateCopy): void {
    const waitMs = this.triedMs + this.pauseBeforeMs(copy) - performance.now();
    if (waitMs > 0) return this.scheduleRound(waitMs);
    this.writing ??= this.write(copy).finally(() => {
      this.writing = undefined;
      this.triedMs = performance.now();
      this.scheduleRound(0);
    });
  }

  /** Writes an unsaved change without the pause, for shutdown: keys may have changed since the last write. */
  async flush(copy: StateCopy, signal: AbortSignal): Promise<void> {
    await this.writing;
    if (!isDeepStrictEqual(copy, this.saved)) await this.write(copy, signal);
  }

  private pauseBeforeMs(copy: StateCopy): number {
    if (this.hasFailed) return pauseMs.failed;
    const changed = Object.keys(copy).filter((name) => copy[name] !== this.saved?.[name]);
    if (changed.length === 0) return pauseMs.unchanged;
    return changed.every((name) => name === importsFile || name === usageFile) ? pauseMs.minor : pauseMs.changed;
  }

  private async write(copy: StateCopy, signal?: AbortSignal): Promise<void> {
    const { namespace, collections } = this.local;
    const { packed, leftOut } = await packWithinSecret(copy);
    const data = { [copyKey]: packed.toString("base64") };
    const subject = { object: `Secret/${this.name}`, namespace };
    try {
      await collections.api.call("PATCH", pathOf(kindOf("v1", "Secret"), namespace, this.name), { data }, signal);
      this.saved = copy;
      this.hasFailed = false;
      const message = `The copy of the state lacks ${leftOut.join(" and ")}, so a new pod knows no other site's service until it hears of it again. ${tooLarge}`;
      this.problems = leftOut.length > 0 ? [problem("state-unusable", subject, message, "warning")] : [];
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      // Some refusals quote the request, which holds keys.
      const reason =
        remedies[error.status] ?? `The API server ${error.status ? `answers ${error.status}` : "is away"}.`;
      const message = `The state cannot be copied to the Secret ${this.name}, so a new pod would start from older state or none. ${reason}`;
      this.hasFailed = true;
      this.problems = [problem("state-unusable", subject, message)];
    }
  }
}

const tooLarge = "It is larger than a Secret may be. Share the slices among several pods with onlySlices.";
const remedies: Partial<Record<number, string>> = {
  403: "Let the account patch it.",
  404: "Create it, empty.",
  413: tooLarge,
  422: tooLarge,
};
