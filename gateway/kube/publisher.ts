import { isDeepStrictEqual } from "node:util";
import { problem, type Problem } from "../../native/errors/problem.ts";
import { isMapping } from "../../native/parsing/conform.ts";
import { dig } from "../../native/parsing/dig.ts";
import { ApiError, type KubeApi } from "./api.ts";
import { pathOf, timestamp, type Kind, type KubeObject } from "./objects.ts";

const leastGapMs = 500;
const longestGapMs = 30_000;
/** Just over a minute, so that no minute sees two idle writes of one object. */
export const heartbeatMs = 63_000;
/** Beats fall together on this grid. Each by itself would cost a round, which speaks of every object. */
const beatGridMs = heartbeatMs / 14;

interface Slot {
  busy: boolean;
  notBeforeMs: number;
  /** Writes of one and the same thing in a row: failures, or a fight with another writer. */
  repeats: number;
  sent?: string;
  /** The version that the last patch was made against, and what the server kept of it. */
  done?: { basedOn?: string; kept: unknown };
  /** The last patch that was found to be no change, in which version, and what was returned. */
  needless?: { patch: string; version?: string; kept: unknown };
  failure?: Problem;
}

/** Fields of an object that are written apart from the rest of ours, at a pace of their own. */
interface Aspect {
  name: string;
  onWritten(): void;
}

/** The object's values at the patch's fields. A merge patch's null is an absent field. */
function projection(value: unknown, patch: unknown): unknown {
  if (!isMapping(patch)) return value ?? null;
  return Object.fromEntries(Object.entries(patch).map(([key, inner]) => [key, projection(dig(value, key), inner)]));
}

/** Writes our own fields of objects: only on change, one write at a time for each, at a bounded pace. */
export class Publisher {
  private readonly slots = new Map<string, Slot>();
  private readonly stamps = new Map<string, { content: string; time: string; dueMs: number }>();
  private readonly touched = new Set<string>();
  /** Versions of objects that we have just written to. */
  private readonly overtaken = new Set<string>();
  private readonly writes = new Set<Promise<void>>();

  /** `again` asks for another round after the delay. */
  constructor(private readonly again: (delayMs: number) => void) {}

  get problems(): Problem[] {
    return [...this.slots.values()].flatMap(({ failure }) => failure ?? []);
  }

  /**
   * Brings the patch's fields to its values. A field that the server prunes is not sent again and again: it is enough
   * that the object still has what the server kept last time, which is returned.
   */
  patch(api: KubeApi, kind: Kind, object: KubeObject, part: "" | "/status", wanted: object, aspect?: Aspect): unknown {
    const { name, namespace, resourceVersion, uid = "" } = object.metadata;
    const path = pathOf(kind, namespace, name) + part;
    const slot = this.slot(`${api.name} ${path} ${uid} ${aspect?.name ?? ""}`);
    const sent = JSON.stringify(wanted);
    if (slot.needless?.patch === sent && slot.needless.version === resourceVersion) return slot.needless.kept;
    const patch = JSON.parse(sent) as { metadata?: object };
    const held = projection(object, patch);
    const { done } = slot;
    const isAsLeft =
      done && slot.sent === sent && (done.basedOn === resourceVersion || isDeepStrictEqual(held, done.kept));
    if (isDeepStrictEqual(held, patch) || isAsLeft) {
      slot.failure = undefined;
      slot.needless = { patch: sent, version: resourceVersion, kept: isAsLeft ? done.kept : held };
      return slot.needless.kept;
    }
    // One write to an object at a time, as each moves the version that the next is made against.
    const whole = `${api.name} ${uid} ${resourceVersion ?? ""}`;
    if (this.overtaken.has(whole)) return done?.kept;
    this.write(slot, sent, `${kind.kind}/${name}`, async () => {
      this.overtaken.add(whole);
      // By then the watch has brought the new version, unless the write changed nothing.
      setTimeout(() => this.forget(whole), leastGapMs).unref();
      // With the version, a write that others have overtaken is refused, and is made again from what they left.
      const result = await api.call("PATCH", path, { ...patch, metadata: { ...patch.metadata, resourceVersion } });
      slot.done = { basedOn: resourceVersion, kept: projection(result, patch) };
      aspect?.onWritten();
    });
    return done?.kept;
  }

  /** Creates or deletes an object, at the same pace. The caller stops asking once it sees the result. */
  send(api: KubeApi, method: "POST" | "DELETE", path: string, subject: string, body?: object): void {
    this.write(this.slot(`${api.name} ${method} ${subject}`), subject, subject, () => api.call(method, path, body));
  }

  /** A time that moves when the content changes, and else once in each period. */
  stamp(key: string, content: unknown, periodMs: number, firstPeriodMs: number = periodMs): string {
    const [text, former, nowMs] = [JSON.stringify(content), this.stamps.get(key), performance.now()];
    this.touched.add(key);
    if (former?.content === text && nowMs < former.dueMs) {
      // A beat that waited for some other round would come late, and so too close to the object's next one.
      if (former.dueMs < Infinity) this.again(former.dueMs - nowMs);
      return former.time;
    }
    const time = timestamp(Date.now());
    const dueMs = Math.round((nowMs + (former?.content === text ? periodMs : firstPeriodMs)) / beatGridMs) * beatGridMs;
    this.stamps.set(key, { content: text, time, dueMs });
    return time;
  }

  /** Forgets the objects that this round did not speak of, once a fight over one would have shown. */
  endRound(): void {
    const nowMs = performance.now();
    for (const [key, slot] of this.slots) {
      if (slot.busy || this.touched.has(key)) continue;
      slot.failure = undefined;
      if (nowMs > slot.notBeforeMs + longestGapMs) this.slots.delete(key);
    }
    for (const key of this.stamps.keys()) if (!this.touched.has(key)) this.stamps.delete(key);
    this.touched.clear();
  }

  async settled(): Promise<void> {
    await Promise.all(this.writes);
  }

  private forget(version: string): void {
    this.overtaken.delete(version);
    this.again(0);
  }

  private slot(key: string): Slot {
    const slot = this.slots.get(key) ?? { busy: false, notBeforeMs: 0, repeats: 0 };
    this.slots.set(key, slot);
    this.touched.add(key);
    return slot;
  }

  private write(slot: Slot, sent: string, object: string, action: () => Promise<unknown>): void {
    if (slot.busy) return;
    const repeats = slot.sent === sent ? slot.repeats + 1 : 0;
    const waitMs =
      slot.notBeforeMs +
      (repeats === 0 ? 0 : Math.min(longestGapMs, leastGapMs * (2 ** (repeats - 1) - 1))) -
      performance.now();
    if (waitMs > 0) return this.again(waitMs);
    Object.assign(slot, { busy: true, sent, repeats, done: undefined, needless: undefined });
    const write = action()
      .then(() => void (slot.failure = undefined))
      .catch((error: unknown) => {
        if (!(error instanceof ApiError)) throw error;
        // The watch tells of a conflict's cause, of a deletion and of a server that is away.
        const isLastingConflict = error.status === 409 && slot.repeats >= 3;
        const isTold = [0, 401, 404, 409, 410, 429].includes(error.status) && !isLastingConflict;
        slot.failure = isTold
          ? undefined
          : problem("report-failed", { object }, `The API server refused a write: ${error.message}.`);
        if (error.status === 0 || error.status === 401) slot.repeats = Math.min(slot.repeats, 3);
      })
      .finally(() => {
        this.writes.delete(write);
        Object.assign(slot, { busy: false, notBeforeMs: performance.now() + leastGapMs });
        this.again(0);
      });
    this.writes.add(write);
  }
}
