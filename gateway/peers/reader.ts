import { setTimeout as sleep } from "node:timers/promises";
import { expectedFailure } from "../../native/process/descriptors.ts";
import { backOffMs } from "../../native/timers/back-off.ts";
import { Loop } from "../../native/timers/loop.ts";
import type { Path } from "../slices/model.ts";
import { Budget } from "./budget.ts";
import { Inbox, type Changes } from "./inbox.ts";
import { jsonBytes, type Page, type ReadRequest, type Topic } from "./protocol.ts";

const retries = { firstDelayMs: 250, longestDelayMs: 60_000 } as const;
/** Fewer failures in a row are usual while paths change or the peer starts. */
const reportedFailures = 6;

/** Asks the path's peer for a page. Rejects with a Failure if no valid one comes. */
export type ReadPage = (path: Path, request: ReadRequest, signal: AbortSignal) => Promise<Page>;

/** Keeps one gateway's inbox up to date. It calls only when the peer's probes say that there is something new. */
export class Reader {
  readonly inbox: Inbox;
  /** The active path, while it is up. */
  private path: Path | undefined;
  private announced: string | undefined;
  /** What the peer had announced when the last complete read began. */
  private read: string | undefined;
  /** When the inbox stopped being known to be up to date. Undefined while it is. */
  behindSinceMs: number | undefined;
  private failures = 0;
  private lastFailure: string | undefined;
  private readonly budget = new Budget();
  private readonly stopping = new AbortController();
  private readonly loop = new Loop(() => this.readOnce());

  /** `onRead` is called after each page and each failure. */
  constructor(
    private readonly topics: readonly Topic[],
    private readonly readPage: ReadPage,
    private readonly onRead: (changes: Changes) => void,
  ) {
    this.inbox = new Inbox(topics);
  }

  /** Why the peer cannot be read, once that has lasted. */
  get failure(): string | undefined {
    return this.path && this.failures >= reportedFailures ? this.lastFailure : undefined;
  }

  /**
   * Takes in the gateway's working path, if it has one, and the revision that its peer announces. What the peer has
   * told is kept while it is away, and dropped if it comes back without a channel.
   */
  follow(path: Path | undefined, announced: string | undefined): void {
    if (!path) this.read = undefined;
    const isNew = path !== this.path || announced !== this.announced;
    this.path = path;
    this.announced = announced;
    if (announced !== this.read) this.behindSinceMs ??= performance.now();
    if (announced === undefined) this.failures = 0;
    if (announced === undefined && this.inbox.cursor) this.onRead(this.inbox.clear());
    else if (isNew) this.loop.request();
  }

  async stop(): Promise<void> {
    this.stopping.abort();
    await this.loop.stop();
  }

  private async readOnce(): Promise<void> {
    const { path, announced, inbox, budget } = this;
    const { signal } = this.stopping;
    if (!path || announced === undefined || announced === this.read) return;
    let page: Page;
    try {
      page = await this.readPage(path, { topics: this.topics.map(({ name }) => name), cursor: inbox.cursor }, signal);
    } catch (error) {
      this.lastFailure = expectedFailure(error);
      this.failures++;
      if (!signal.aborted) this.onRead(new Map());
      // The jitter spreads the calls of many sites that a restarted peer has turned away.
      return this.continueAfter(backOffMs(retries, this.failures - 1) * (1 + Math.random() / 2));
    }
    if (signal.aborted || this.announced === undefined) return;
    this.failures = 0;
    if (!page.hasMore) {
      this.read = announced;
      this.behindSinceMs = this.path && announced === this.announced ? undefined : performance.now();
    }
    this.onRead(inbox.take(page));
    budget.spend(jsonBytes(page), performance.now());
    return this.continueAfter(budget.waitMs(performance.now()));
  }

  private async continueAfter(delayMs: number): Promise<void> {
    await sleep(delayMs, undefined, { signal: this.stopping.signal }).catch(() => undefined);
    this.loop.request();
  }
}
