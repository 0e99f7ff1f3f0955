// Applies the active gateway's messages, in order and in time slices.
import { errnoOf, messageOf } from "../../../native/errors/failure.ts";
import { type ConntrackEntry } from "../../../native/netlink/conntrack-entry.ts";
import { ConntrackTable, type Subscription } from "../../../native/netlink/conntrack-table.ts";
import { Alarm } from "../../../native/timers/alarm.ts";
import { Loop } from "../../../native/timers/loop.ts";
import { TimeSlice } from "../../../native/timers/time-slice.ts";
import { Copies } from "./copies.ts";
import type { TiedConnection } from "./ends.ts";
import { decodeMessage, keyOf, MessageError, type ConnectionRecord, type Key } from "./messages.ts";
import type { Scope } from "./scope.ts";
import { StickyWriter } from "./sticky.ts";

/** Beyond this, a message is applied before the next is taken, which slows the link down. */
const maxQueuedBytes = 32 * 1024 * 1024;
/** How long a takeover may spend on waiting messages. The rest follow in time slices. */
const catchUpMs = 10;
/** A trouble is reported for longer than the active gateway takes to send every connection again. */
const troubleMs = 90_000;
/** For so long a new active gateway takes its partner's messages. Later ones are from a partner that was frozen. */
const lateMs = 10_000;
const retryMs = 200;

interface ReceiverParts {
  scope(): Scope | undefined;
  onChange(): void;
  /** Is given the connections that are tied to the partner, as they arrive. */
  onTied(connections: TiedConnection[]): void;
}

export class Receiver {
  private readonly table = new ConntrackTable();
  private readonly copies = new Copies(this.table);
  private readonly sticky = new StickyWriter();
  /** `link` counts the calls of `forget` before the message came. */
  private readonly queue: { message: Buffer; link: number }[] = [];
  private queuedBytes = 0;
  private link = 0;
  private tied = new Map<Key, TiedConnection>();
  /** The tied connections from before the table that is arriving. They count until it is whole. */
  private formerlyTied = new Map<Key, TiedConnection>();
  private progress: "none" | "arriving" | "arrived" | "swept" | "damaged" = "none";
  private isActive = false;
  private activeSinceMs = 0;
  private failure: { message: string; atMs: number } | undefined;
  private reported = "";
  private events: Subscription | undefined;
  private isStopped = false;
  private readonly applying = new Loop(() => this.applyAll());
  private readonly sweeps = new Loop(() => this.sweep());
  private readonly alarm = new Alarm(() => this.resume());

  constructor(private readonly parts: ReceiverParts) {}

  get isSynced(): boolean {
    return this.progress === "swept";
  }

  get isDamaged(): boolean {
    return this.progress === "damaged";
  }

  get copied(): number {
    return this.copies.size + this.tied.size;
  }

  get troubles(): string[] {
    const { fullAtMs, refusal } = this.copies;
    const full =
      "This gateway's table has no room for all of its partner's connections. Raise net.netfilter.nf_conntrack_max on the host.";
    return [
      { message: full, atMs: fullAtMs },
      refusal && { message: `Could not ${refusal.reason}.`, atMs: refusal.atMs },
      this.failure,
    ].flatMap((one) => (one && performance.now() - one.atMs < troubleMs ? one.message : []));
  }

  receive(message: Buffer): void {
    if (this.isStopped || (this.isActive && performance.now() > this.activeSinceMs + lateMs)) return;
    // The caller may use its buffer again.
    this.queue.push({ message: Buffer.from(message), link: this.link });
    this.queuedBytes += message.length;
    while (this.queuedBytes > maxQueuedBytes) if (!this.applyNext()) this.overflow();
    this.applying.request();
  }

  forget(): void {
    this.link++;
    this.progress = "none";
    this.report();
  }

  /** Returns the connections that are tied to the partner. */
  becomeActive(): TiedConnection[] {
    const endMs = performance.now() + catchUpMs;
    while (performance.now() < endMs && this.applyNext());
    const tied = [...this.formerlyTied.values(), ...this.tied.values()];
    this.isActive = true;
    this.activeSinceMs = performance.now();
    this.progress = "none";
    this.copies.disown();
    this.tied = new Map();
    this.formerlyTied = new Map();
    this.report();
    return tied;
  }

  becomeStandby(): void {
    this.isActive = false;
  }

  async stop(): Promise<void> {
    this.isStopped = true;
    this.queue.length = 0;
    this.progress = "none";
    await Promise.all([this.applying.stop(), this.sweeps.stop()]);
    this.alarm.stop();
    this.events?.close();
    this.table.close();
    this.sticky.close();
  }

  private overflow(): void {
    this.queue.length = 0;
    this.queuedBytes = 0;
    this.onDamage();
  }

  private onDamage(): void {
    if (this.isActive || this.isDamaged) return;
    this.progress = "damaged";
    this.report();
  }

  private resume(): void {
    this.applying.request();
    this.sweeps.request();
  }

  private async applyAll(): Promise<void> {
    const slice = new TimeSlice();
    while (this.applyNext()) await slice.pause();
    this.report();
  }

  /** Returns false if no message can be applied now. */
  private applyNext(): boolean {
    const [next] = this.queue;
    if (!next) return false;
    const scope = this.parts.scope();
    if (!scope) {
      this.alarm.ringBy(performance.now() + retryMs);
      return false;
    }
    this.queue.shift();
    this.queuedBytes -= next.message.length;
    try {
      // Without a subscriber the copies would also have no events, which this gateway needs once it is active.
      this.events ??= this.table.watchDeletions({
        onEntry: (entry) => this.copies.has(keyOf(entry)) && this.onDamage(),
        onLoss: () => this.onDamage(),
      });
      this.apply(decodeMessage(next.message), scope, next.link === this.link);
    } catch (error) {
      this.fail(error);
    }
    return true;
  }

  private apply(records: readonly ConnectionRecord[], scope: Scope, isOfThisLink: boolean): void {
    // The last record of each connection counts.
    const changes = new Map<Key, ConnectionRecord>();
    for (const record of records) {
      if ("entry" in record) changes.set(keyOf(record.entry), record);
      else if ("key" in record) changes.set(record.key, record);
      else if (record.type === "begin") this.begin(isOfThisLink);
      else if (record.type === "sticky" && !this.isActive) this.sticky.write(scope.followed.claim.nftTable, record);
    }
    const shared: ConntrackEntry[] = [];
    const tied: TiedConnection[] = [];
    const ended: Key[] = [];
    for (const [key, record] of changes) {
      this.tied.delete(key);
      this.formerlyTied.delete(key);
      const isUsable = "entry" in record && !scope.touchesOwn(record.entry);
      if (isUsable && record.type === "shared") shared.push(record.entry);
      else ended.push(key);
      if (!isUsable || record.type !== "tied" || this.tied.size >= this.copies.room) continue;
      tied.push(record);
      if (!this.isActive) this.tied.set(key, record);
    }
    this.copies.remove(ended);
    if (this.isActive) this.copies.add(shared);
    else this.copies.write(shared);
    if (tied.length > 0) this.parts.onTied(tied);
    if (!isOfThisLink || this.progress !== "arriving" || !records.some(({ type }) => type === "whole")) return;
    this.progress = "arrived";
    this.formerlyTied = new Map();
    this.sweeps.request();
  }

  private begin(isOfThisLink: boolean): void {
    this.progress = isOfThisLink && !this.isActive ? "arriving" : "none";
    this.copies.doubtAll();
    for (const [key, one] of this.tied) if (this.formerlyTied.size < this.copies.room) this.formerlyTied.set(key, one);
    this.tied = new Map();
  }

  private async sweep(): Promise<void> {
    const scope = this.parts.scope();
    const { link } = this;
    const isWanted = (): boolean => this.progress === "arrived" && this.link === link;
    try {
      if (scope && isWanted()) await this.copies.sweep(scope, isWanted);
      if (scope && isWanted()) this.progress = "swept";
    } catch (error) {
      this.fail(error);
      this.alarm.ringBy(performance.now() + retryMs);
    }
    this.report();
  }

  private fail(error: unknown): void {
    const isMalformed = error instanceof MessageError;
    if (!isMalformed && errnoOf(error) === 0) throw error;
    const message = isMalformed
      ? `A message about the partner's connections was ignored: ${error.message}. Run the same release on both gateways.`
      : `The partner's connections cannot be written (${messageOf(error)}).`;
    this.failure = { message, atMs: performance.now() };
  }

  private report(): void {
    const { troubles } = this;
    if (troubles.length > 0 && !this.isStopped) this.alarm.ringBy(performance.now() + troubleMs / 10);
    const state = [this.isSynced, this.isDamaged, ...troubles].join();
    if (state === this.reported) return;
    this.reported = state;
    this.parts.onChange();
  }
}
