// Sends the active gateway's connections to one standby: the whole table, and then every change.
import { setImmediate as nextTurn } from "node:timers/promises";
import { errnoOf, messageOf } from "../../../native/errors/failure.ts";
import { ipProtocols, isClosed, type ConntrackEntry } from "../../../native/netlink/conntrack-entry.ts";
import {
  conntrackSetting,
  ConntrackTable,
  subscribeToConntrack,
  type Subscription,
} from "../../../native/netlink/conntrack-table.ts";
import type { Packed } from "../../../native/netlink/packed.ts";
import { Alarm } from "../../../native/timers/alarm.ts";
import { Loop } from "../../../native/timers/loop.ts";
import { TimeSlice } from "../../../native/timers/time-slice.ts";
import { asTied } from "./ends.ts";
import { detailsOf, encodeMessage, keyOf, recordsPerMessage, type ConnectionRecord, type Key } from "./messages.ts";
import type { Scope } from "./scope.ts";
import { StickyReader } from "./sticky.ts";

export interface Sink {
  send(message: Buffer): void;
  drained(): Promise<void>;
  readonly backlogBytes: number;
}

/** Changes wait so long, so that a handshake is sent once, and a short connection never. */
const gatherMs = 100;
/** For so long after a flush they do not wait: the role is about to move. */
const hasteMs = 5000;
/** Other messages share the link, and wait behind this. */
const maxBacklogBytes = 128 * 1024;
/** The least pause between listings, which find the changes that had no event. */
const listingPauseMs = { withEvents: 10_000, withoutEvents: 400 } as const;
/** A pause is also this many times the listing's own work, which bounds its share of the processor. */
const pausePerWork = { withEvents: 20, withoutEvents: 3 } as const;
const longestPauseMs = 30_000;
/** Packets prolong an entry without an event. So each is sent again after this time, before its copy can expire. */
const resendMs = 45_000;
/** How many batches of waiting events are read, as a flood might never end. The socket holds fewer than 128. */
const maxBatches = 128;

/** What the standby has of a connection. */
interface Sent {
  type: "shared" | "tied";
  details: Packed;
  atMs: number;
  /** The number of the last listing during which it was seen. */
  listing: number;
}

export class Feed {
  /** Why changes reach the standby late or not at all. */
  trouble: string | undefined;
  private readonly table = new ConntrackTable();
  private readonly sticky = new StickyReader();
  private readonly sent = new Map<Key, Sent>();
  /** One record for each connection, so a slow link cannot make it outgrow the table. */
  private readonly unsent = new Map<Key, { record: ConnectionRecord; listing: number }>();
  /** The connections that have had an event during this listing, which may show them as they were before. */
  private overtaken: Set<Key> | undefined;
  private listing = 0;
  private progress: "listing" | "listed" | "told" = "listing";
  private events: Subscription | undefined;
  private hasEvents = false;
  private hasLostEvents = false;
  /** The listing that runs is the first, or follows a loss. */
  private isRecovering = true;
  private earliestListingMs = 0;
  private hasteEndMs = 0;
  private isStopped = false;
  private draining: Promise<undefined> | undefined;
  private onStop = (): void => undefined;
  private readonly listings = new Loop(() => this.list());
  private readonly sends = new Loop(() => this.send());
  private readonly listingAlarm = new Alarm(() => this.listings.request());
  private readonly sendAlarm = new Alarm(() => this.sends.request());

  constructor(
    private readonly sink: Sink,
    private readonly scope: () => Scope | undefined,
    private readonly onChange: () => void,
  ) {
    sink.send(encodeMessage([{ type: "begin" }]));
    this.listings.request();
  }

  get copied(): number {
    return this.sent.size;
  }

  /** Resolves when the sink has been given every change up to now. */
  async flush(): Promise<void> {
    this.hasteEndMs = performance.now() + hasteMs;
    await this.readWaitingEvents();
    if (this.hasLostEvents || !this.hasEvents) await this.listings.settle();
    else if (this.isRecovering) await this.listings.catchUp();
    await this.sends.settle();
  }

  async stop(): Promise<void> {
    this.isStopped = true;
    this.onStop();
    this.events?.close();
    this.events = undefined;
    await Promise.all([this.listings.stop(), this.sends.stop()]);
    this.listingAlarm.stop();
    this.sendAlarm.stop();
    this.table.close();
    this.sticky.close();
  }

  private async list(): Promise<void> {
    let workMs = 0;
    let trouble: string | undefined;
    try {
      this.events ??= subscribeToConntrack({
        onEntry: (entry, hasEnded) => this.hear(entry, hasEnded),
        onLoss: () => this.loseEvents(),
      });
      this.hasEvents = (conntrackSetting("events") ?? 0) !== 0;
      if (!this.hasEvents)
        trouble =
          "net.netfilter.nf_conntrack_events is 0, so new connections are found by listing the table, which is slow if it is large. Set it to 1.";
      workMs = await this.compareWithTable();
      await this.sendSticky();
    } catch (error) {
      if (errnoOf(error) === 0) throw error;
      this.hasLostEvents = true;
      trouble = `The connections cannot be read (${messageOf(error)}).`;
    } finally {
      this.overtaken = undefined;
      this.isRecovering = false;
    }
    const dueMs = (mode: keyof typeof listingPauseMs): number =>
      performance.now() + Math.min(longestPauseMs, Math.max(listingPauseMs[mode], pausePerWork[mode] * workMs));
    this.earliestListingMs = dueMs("withoutEvents");
    this.listingAlarm.ringBy(this.hasEvents && !this.hasLostEvents ? dueMs("withEvents") : this.earliestListingMs);
    if (trouble === this.trouble) return;
    this.trouble = trouble;
    this.onChange();
  }

  /** Returns the time that it worked. */
  private async compareWithTable(): Promise<number> {
    const scope = this.scope();
    // Until the site is known, no connection can be judged.
    if (!scope) {
      this.hasLostEvents = true;
      return 0;
    }
    // The events that wait may be older than a loss, and the kernel reports no further loss until all are read.
    await this.readWaitingEvents();
    this.isRecovering = this.hasLostEvents || this.progress === "listing";
    this.hasLostEvents = false;
    const overtaken = (this.overtaken = new Set());
    const listing = ++this.listing;
    const slice = new TimeSlice();
    let workMs = 0;
    let resumedMs = performance.now();
    for (const entries of this.table.list()) {
      const current = this.scope() ?? scope;
      for (const entry of entries) {
        const key = keyOf(entry);
        if (!overtaken.has(key)) this.note(key, entry, current);
      }
      workMs += performance.now() - resumedMs;
      await slice.pause();
      // Let the link take its share, so that a large table is not held in memory twice.
      if (this.unsent.size >= 4 * recordsPerMessage) await this.sends.settle();
      if (this.isStopped) return 0;
      resumedMs = performance.now();
    }
    // Records move from `unsent` to `sent` during a pause, so this order misses none.
    for (const known of [this.unsent, this.sent])
      for (const [key, seen] of known) {
        if (seen.listing === listing) continue;
        this.end(key);
        await slice.pause();
      }
    if (this.progress === "listing") this.progress = "listed";
    this.sends.request();
    return workMs;
  }

  private async sendSticky(): Promise<void> {
    const table = this.scope()?.followed.claim.nftTable;
    if (table === undefined || this.isStopped) return;
    for (const sources of await this.sticky.read(table)) {
      if (!(await this.awaitRoom())) return;
      this.sink.send(encodeMessage([{ type: "sticky", ...sources }]));
    }
  }

  private async readWaitingEvents(): Promise<void> {
    for (let batch = 0; batch < maxBatches && this.events?.readSome(); batch++) await nextTurn();
  }

  private loseEvents(): void {
    this.hasLostEvents = true;
    if (!this.overtaken) this.listingAlarm.ringBy(this.earliestListingMs);
  }

  private hear(entry: ConntrackEntry, hasEnded: boolean): void {
    const scope = this.scope();
    if (!scope) return this.loseEvents();
    const key = keyOf(entry);
    if (hasEnded) this.end(key);
    else if (entry.state !== 0 || ![ipProtocols.tcp, ipProtocols.sctp].some((one) => one === entry.protocol))
      this.note(key, entry, scope);
    else {
      // The event lacks the state. It is rare, so the kernel is asked.
      const whole = this.table.find(entry.protocol, entry.original);
      if (whole && keyOf(whole) === key) this.note(key, whole, scope);
    }
    this.overtaken?.add(key);
  }

  private note(key: Key, entry: ConntrackEntry, scope: Scope): void {
    const type = isClosed(entry) ? "foreign" : scope.kindOf(entry);
    // Other protocols need no reset: their next packet starts a new flow.
    if (type === "foreign" || (type === "tied" && entry.protocol !== ipProtocols.tcp)) return this.end(key);
    const sent = this.sent.get(key);
    if (sent) sent.listing = this.listing;
    const isCurrent =
      sent?.type === type && performance.now() - sent.atMs < resendMs && sent.details === detailsOf(entry);
    if (!isCurrent || this.unsent.has(key))
      this.queue(key, type === "tied" ? { type, ...asTied(entry, scope) } : { type, entry });
  }

  private end(key: Key): void {
    if (this.sent.has(key)) this.queue(key, { type: "ended", key });
    else this.unsent.delete(key);
  }

  private queue(key: Key, record: ConnectionRecord): void {
    this.unsent.set(key, { record, listing: this.listing });
    this.sendAlarm.ringBy(performance.now() < this.hasteEndMs ? 0 : performance.now() + gatherMs);
  }

  private async send(): Promise<void> {
    const slice = new TimeSlice();
    const isWhole = this.progress === "listed";
    // What comes meanwhile waits for the next run, so that a flush ends under any load.
    const keys = [...this.unsent.keys()];
    for (let start = 0; start < keys.length; start += recordsPerMessage) {
      if (!(await this.awaitRoom())) return;
      const records = keys.slice(start, start + recordsPerMessage).flatMap((key) => this.take(key) ?? []);
      if (records.length > 0) this.sink.send(encodeMessage(records));
      await slice.pause();
    }
    if (!isWhole || this.isStopped) return;
    this.progress = "told";
    this.sink.send(encodeMessage([{ type: "whole" }]));
  }

  /** Returns false if the feed has been stopped. A link that has ended may never drain, and its owner then stops it. */
  private async awaitRoom(): Promise<boolean> {
    if (!this.isStopped && this.sink.backlogBytes > maxBacklogBytes)
      await (this.draining ??= new Promise<void>((resolve) => {
        this.onStop = resolve;
        this.sink.drained().then(resolve, () => undefined);
      }).then(() => (this.draining = undefined)));
    return !this.isStopped;
  }

  private take(key: Key): ConnectionRecord | undefined {
    const waiting = this.unsent.get(key);
    if (!waiting) return undefined;
    this.unsent.delete(key);
    const { record, listing } = waiting;
    if ("entry" in record)
      this.sent.set(key, { type: record.type, details: detailsOf(record.entry), atMs: performance.now(), listing });
    else this.sent.delete(key);
    return record;
  }
}
