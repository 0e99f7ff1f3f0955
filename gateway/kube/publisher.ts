import { isDeepStrictEqual } from "node:util";
import { problem, type Problem } from "../../native/errors/problem.ts";
import { isMapping } from "../../native/parsing/conform.ts";
import { dig } from "../../native/parsing/dig.ts";
import { backOffMs } from "../../native/timers/back-off.ts";
import { ApiError, type KubeApi } from "./api.ts";
import { pathOf, timestamp, type Kind, type KubeObject } from "./objects.ts";

const leastGapMs = 500;
/** The gap between writes of the same thing. */
const repeatBackOff = { firstDelayMs: leastGapMs, longestDelayMs: 30_000 };
/** Just over a minute, so that no minute sees two idle writes of one object. */
export const heartbeatMs = 63_000;
/** Heartbeats are rounded to this grid so that several share one round, as each round goes through every object. */
const heartbeatGridMs = heartbeatMs / 14;

/** The state of the writes to one object, or to one field group of it. */
interface WriteState {
  busy: boolean;
  notBeforeMs: number;
  /** How often the same content was written again in a row, after failures or because another writer undoes it. */
  repeats: number;
  sent?: string;
  /** The version that the last patch was made against, and what the server kept of it. */
  done?: { basedOn?: string; kept: unknown };
  /** A cache: the last patch that needed no write, the object's version then, and what `patch` returned. */
  noOp?: { patch: string; version?: string; kept: unknown };
  failure?: Problem;
}

/** Fields of an object that are written apart from the rest of ours, at a pace of their own. */
interface FieldGroup {
  name: string;
  onWritten(): void;
}

/** The object's values at the patch's fields. A merge patch's null is an absent field. */
export function projection(value: unknown, patch: unknown): unknown {
  if (!isMapping(patch)) return value ?? null;
  return Object.fromEntries(Object.entries(patch).map(([key, inner]) => [key, projection(dig(value, key), inner)]));
}

/**
 * Writes our fields of Kubernetes objects: only on change, one write at a time for each object, and rate-limited.
 * It works in rounds. In each, the caller states all that it wants with `patch` and `send`, then calls `endRound`.
 * Nothing is queued: a write that is held back or fails is made when a later round asks for it again.
 */
export class Publisher {
  private readonly slots = new Map<string, WriteState>();
  private readonly stamps = new Map<string, { content: string; time: string; dueMs: number }>();
  private readonly touched = new Set<string>();
  /** The object versions that one of our writes has just made stale. */
  private readonly staleVersions = new Set<string>();
  private readonly writes = new Set<Promise<void>>();

  /** `scheduleRound` asks for another round after the delay. */
  constructor(private readonly scheduleRound: (delayMs: number) => void) {}

  get problems(): Problem[] {
    return [...this.slots.values()].flatMap(({ failure }) => failure ?? []);
  }

  /**
   * Starts a merge patch, unless the object already has the `wanted` values. Returns the patch's fields as the server
   * is last known to have them, with null for a pruned field, or undefined if that is not known yet.
   * A field that the server prunes is not sent again while the object still has what the server kept last time.
   */
  patch(
    api: KubeApi,
    kind: Kind,
    object: KubeObject,
    part: "" | "/status",
    wanted: object,
    group?: FieldGroup,
  ): unknown {
    const { name, namespace, resourceVersion, uid = "" } = object.metadata;
    const path = pathOf(kind, namespace, name) + part;
    const slot = this.slot(`${api.name} ${path} ${uid} ${group?.name ?? ""}`);
    const sent = JSON.stringify(wanted);
    if (slot.noOp?.patch === sent && slot.noOp.version === resourceVersion) return slot.noOp.kept;
    const patch = JSON.parse(sent) as { metadata?: object };
    const current = projection(object, patch);
    const { done } = slot;
    const isUnchangedSinceWrite =
      done && slot.sent === sent && (done.basedOn === resourceVersion || isDeepStrictEqual(current, done.kept));
    if (isDeepStrictEqual(current, patch) || isUnchangedSinceWrite) {
      slot.failure = undefined;
      slot.noOp = { patch: sent, version: resourceVersion, kept: isUnchangedSinceWrite ? done.kept : current };
      return slot.noOp.kept;
    }
    // One write to an object at a time, as each moves the version that the next is made against.
    const versionKey = `${api.name} ${uid} ${resourceVersion ?? ""}`;
    if (this.staleVersions.has(versionKey)) return done?.kept;
    this.write(slot, sent, `${kind.kind}/${name}`, async () => {
      this.staleVersions.add(versionKey);
      // After this delay the watch has delivered the new version, unless the write changed nothing.
      setTimeout(() => this.forget(versionKey), leastGapMs).unref();
      // With `resourceVersion`, the server refuses the patch if another writer came first. A later round makes it
      // again.
      const result = await api.call("PATCH", path, { ...patch, metadata: { ...patch.metadata, resourceVersion } });
      slot.done = { basedOn: resourceVersion, kept: projection(result, patch) };
      group?.onWritten();
    });
    return done?.kept;
  }

  /**
   * Starts creating or deleting an object, rate-limited like `patch`. Call it in each round until the watch shows the
   * result.
   */
  send(api: KubeApi, method: "POST" | "DELETE", path: string, subject: string, body?: object): void {
    this.write(this.slot(`${api.name} ${method} ${subject}`), subject, subject, () => api.call(method, path, body));
  }

  /**
   * A timestamp for a status field. It is renewed when `content` changes, then after `firstPeriodMs`, and from then on
   * every `periodMs`.
   */
  stamp(key: string, content: unknown, periodMs: number, firstPeriodMs: number = periodMs): string {
    const text = JSON.stringify(content);
    const former = this.stamps.get(key);
    const nowMs = performance.now();
    this.touched.add(key);
    if (former?.content === text && nowMs < former.dueMs) {
      // Ask for a round at the due time. Otherwise the heartbeat would be late, and too close to the object's next one.
      if (former.dueMs < Infinity) this.scheduleRound(former.dueMs - nowMs);
      return former.time;
    }
    const time = timestamp(Date.now());
    const dueMs =
      Math.round((nowMs + (former?.content === text ? periodMs : firstPeriodMs)) / heartbeatGridMs) * heartbeatGridMs;
    this.stamps.set(key, { content: text, time, dueMs });
    return time;
  }

  /**
   * Drops the problems and timestamps of objects that this round did not mention. Their back-off is kept a while
   * longer, so that it still applies if another writer undoes our change.
   */
  endRound(): void {
    const nowMs = performance.now();
    for (const [key, slot] of this.slots) {
      if (slot.busy || this.touched.has(key)) continue;
      slot.failure = undefined;
      if (nowMs > slot.notBeforeMs + repeatBackOff.longestDelayMs) this.slots.delete(key);
    }
    for (const key of this.stamps.keys()) if (!this.touched.has(key)) this.stamps.delete(key);
    this.touched.clear();
  }

  /** Resolves when the writes now in flight have ended. */
  async settled(): Promise<void> {
    await Promise.all(this.writes);
  }

  private forget(version: string): void {
    this.staleVersions.delete(version);
    this.scheduleRound(0);
  }

  private slot(key: string): WriteState {
    const slot = this.slots.get(key) ?? { busy: false, notBeforeMs: 0, repeats: 0 };
    this.slots.set(key, slot);
    this.touched.add(key);
    return slot;
  }

  private write(slot: WriteState, sent: string, object: string, action: () => Promise<unknown>): void {
    if (slot.busy) return;
    const repeats = slot.sent === sent ? slot.repeats + 1 : 0;
    // `notBeforeMs` already includes the least gap.
    const extraGapMs = repeats === 0 ? 0 : backOffMs(repeatBackOff, repeats - 1) - leastGapMs;
    const waitMs = slot.notBeforeMs + extraGapMs - performance.now();
    if (waitMs > 0) return this.scheduleRound(waitMs);
    slot.busy = true;
    slot.sent = sent;
    slot.repeats = repeats;
    slot.done = undefined;
    slot.noOp = undefined;
    const write = action()
      .then(() => {
        slot.failure = undefined;
      })
      .catch((error: unknown) => {
        if (!(error instanceof ApiError)) throw error;
        // These errors need no problem here: the watch shows a newer version or a deletion, and reports a server that
        // is unreachable.
        const isLastingConflict = error.status === 409 && slot.repeats >= 3;
        const isSeenByWatch = [0, 401, 404, 409, 410, 429].includes(error.status) && !isLastingConflict;
        slot.failure = isSeenByWatch
          ? undefined
          : problem("report-failed", { object }, `The API server refused a write: ${error.message}.`);
        if (error.status === 0 || error.status === 401) slot.repeats = Math.min(slot.repeats, 3);
      })
      .finally(() => {
        this.writes.delete(write);
        slot.busy = false;
        slot.notBeforeMs = performance.now() + leastGapMs;
        this.scheduleRound(0);
      });
    this.writes.add(write);
  }
}
