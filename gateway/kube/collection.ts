import { setTimeout as sleep } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import { dig, digList, digText } from "../../native/parsing/dig.ts";
import { backOffMs } from "../../native/timers/back-off.ts";
import { ApiError, type KubeApi } from "./api.ts";
import { pollMs } from "./connections.ts";
import { keyOf, pathOf, type Kind, type KubeObject } from "./objects.ts";

/** Which objects to list and watch. */
export interface Selection {
  kind: Kind;
  namespace?: string;
  name?: string;
  labelSelector?: string;
  /** Drops what is not needed of a large object. */
  trim?: (object: KubeObject) => KubeObject;
  /** Called for each object that has come, changed or gone, before `onChange`. */
  onObject?: (object: KubeObject | undefined, former: KubeObject | undefined) => void;
}

/** A page is in memory whole, as text and as objects, before it is trimmed. */
const pageSize = 100;
const watchSeconds = 240;
const backOff = { firstDelayMs: 200, longestDelayMs: 5000 } as const;
/** An API server that has just started, or a proxy before it, may say 404 of objects that exist. */
const notFoundGraceMs = 60_000;

/**
 * A live copy of the selected objects, like client-go's informer. It lists and then watches, from construction until
 * `stop`, and retries after every API error. While the server is unreachable it keeps the objects it had.
 */
export class Collection {
  items = new Map<string, KubeObject>();
  /** A list has succeeded, or the server has answered that the kind is not installed. */
  isSynced = false;
  isInstalled = false;
  /** Grows whenever the items change. */
  revision = 0;
  /** Why the last list or watch failed. Undefined while they work. */
  lastError: ApiError | undefined;
  private readonly stopper = new AbortController();
  private version: string | undefined;
  private missingSinceMs: number | undefined;
  private failures = 0;

  /** `hadItems`: an earlier run saw objects here. */
  constructor(
    readonly api: KubeApi,
    readonly selection: Selection,
    private readonly onChange: () => void,
    private readonly hadItems: boolean = false,
  ) {
    void this.run();
  }

  get all(): KubeObject[] {
    return [...this.items.values()];
  }

  stop(): void {
    this.stopper.abort();
  }

  private url(more: Record<string, string>): string {
    const { kind, namespace, name, labelSelector } = this.selection;
    const query = {
      ...(name ? { fieldSelector: `metadata.name=${name}` } : {}),
      ...(labelSelector ? { labelSelector } : {}),
      ...more,
    };
    return `${pathOf(kind, namespace)}?${new URLSearchParams(query).toString()}`;
  }

  private async run(): Promise<void> {
    const { signal } = this.stopper;
    while (!signal.aborted) {
      const startMs = performance.now();
      let waitMs = 0;
      try {
        if (this.version === undefined) await this.list();
        await this.watch();
      } catch (error) {
        if (!(error instanceof ApiError)) throw error;
        waitMs = this.fail(error);
      }
      // A watch that ends at once, in whatever way, must not be tried again at once.
      this.failures = performance.now() - startMs > backOff.longestDelayMs ? 0 : this.failures + 1;
      const pauseMs = backOffMs(backOff, this.failures - 1) * (0.5 + Math.random() / 2);
      await sleep(Math.max(waitMs, pauseMs), undefined, { signal }).catch(() => undefined);
    }
  }

  /** Records a failed list or watch. Returns the least time to wait before the next try, in milliseconds. */
  private fail(error: ApiError): number {
    if (this.stopper.signal.aborted) return 0;
    // List again after any error but throttling, not only after 410: a server that was unreachable may have been
    // restored from a backup.
    if (error.status !== 429) this.version = undefined;
    if (error.status === 410) return 0;
    this.missingSinceMs = error.status === 404 ? (this.missingSinceMs ?? performance.now()) : undefined;
    const isInGrace =
      (this.isSynced ? this.items.size > 0 : this.hadItems) &&
      performance.now() - (this.missingSinceMs ?? 0) < notFoundGraceMs;
    if (error.status !== 404 || isInGrace) {
      this.setError(error);
      return Math.min(error.retryAfterMs, 60_000);
    }
    const hasChanged = !this.isSynced || this.isInstalled || this.lastError !== undefined;
    this.replaceItems(new Map());
    this.isSynced = true;
    this.isInstalled = false;
    this.lastError = undefined;
    if (hasChanged) this.notifyChange();
    return pollMs;
  }

  private setError(lastError: ApiError | undefined): void {
    const hasChanged = lastError?.message !== this.lastError?.message;
    this.lastError = lastError;
    if (hasChanged) this.onChange();
  }

  private accept(value: unknown): KubeObject {
    const object = asObject(value);
    delete object.metadata.managedFields;
    return this.selection.trim?.(object) ?? object;
  }

  /** Lists all pages, and only then replaces the items: a partial list would look like deletions. */
  private async list(): Promise<void> {
    const items = new Map<string, KubeObject>();
    const { signal } = this.stopper;
    const wasAbsent = this.isSynced && !this.isInstalled;
    let page: unknown;
    do {
      const next = digText(page, "metadata", "continue");
      const url = this.url({ limit: String(pageSize), ...(next ? { continue: next } : {}) });
      page = await (wasAbsent ? this.api.poll(url, signal) : this.api.call("GET", url, undefined, signal));
      if (!digText(page, "metadata", "resourceVersion")) throw new ApiError(0, "the answer is no Kubernetes list");
      for (const object of digList(page, "items").map((item) => this.accept(item))) items.set(keyOf(object), object);
    } while (digText(page, "metadata", "continue"));
    this.version = digText(page, "metadata", "resourceVersion");
    this.replaceItems(items);
    this.isSynced = true;
    this.isInstalled = true;
    this.lastError = undefined;
    this.missingSinceMs = undefined;
    this.notifyChange();
  }

  private replaceItems(items: Map<string, KubeObject>): void {
    const former = this.items;
    const { onObject } = this.selection;
    this.items = items;
    if (!onObject) return;
    for (const [key, object] of former) if (!items.has(key)) onObject(undefined, object);
    for (const [key, object] of items) onObject(object, former.get(key));
  }

  private notifyChange(): void {
    this.revision++;
    this.onChange();
  }

  private watch(): Promise<void> {
    const seconds = Math.round(watchSeconds * (1 + Math.random() / 2));
    const url = this.url({
      watch: "true",
      allowWatchBookmarks: "true",
      resourceVersion: this.version ?? "",
      timeoutSeconds: String(seconds),
    });
    return this.api.stream(
      url,
      (seconds + 15) * 1000,
      this.stopper.signal,
      () => this.setError(undefined),
      (event) => this.apply(event),
    );
  }

  private apply(event: unknown): void {
    const type = dig(event, "type");
    const value = dig(event, "object");
    // 410 Gone arrives this way, in an answer that began with 200.
    if (type === "ERROR")
      throw new ApiError(Number(dig(value, "code")) || 0, digText(value, "message") ?? "the watch failed");
    this.version = digText(value, "metadata", "resourceVersion") ?? this.version;
    if (type === "BOOKMARK") return;
    const object = this.accept(value);
    const former = this.items.get(keyOf(object));
    if (type === "DELETED") this.items.delete(keyOf(object));
    // Most updates of a pod or a node change only fields that were trimmed away.
    else if (isDeepStrictEqual(object, former)) return;
    else this.items.set(keyOf(object), object);
    this.selection.onObject?.(type === "DELETED" ? undefined : object, former);
    this.notifyChange();
  }
}

/** Throws an ApiError if the server's answer is no object. */
export function asObject(answer: unknown): KubeObject {
  if (!digText(answer, "metadata", "name")) throw new ApiError(0, "the answer is no Kubernetes object");
  return answer as KubeObject;
}
