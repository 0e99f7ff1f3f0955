// The partner's connections, as entries of this gateway's own conntrack table.
import { constants } from "node:os";
import { KernelError } from "../../../native/errors/failure.ts";
import {
  creationOf,
  deletionOf,
  ipProtocols,
  tcpStates,
  updateOf,
  type ConntrackEntry,
} from "../../../native/netlink/conntrack-entry.ts";
import { conntrackSetting, type ConntrackTable } from "../../../native/netlink/conntrack-table.ts";
import type { Packed } from "../../../native/netlink/packed.ts";
import { TimeSlice } from "../../../native/timers/time-slice.ts";
import { keyOf, packTuple, parseKey, type Key } from "./messages.ts";
import type { Scope } from "./scope.ts";

/** The kernel's timeout for a TCP entry with data in flight. A longer one has been running down, and is kept. */
const inFlightSeconds = 300;
/** A copy outlives its original by this, because the packets that prolong the original cause no event. */
const spareSeconds = 120;
/** Copies leave this share of the table free. In a full one, the standby could not open a connection of its own. */
const freeShare = 0.01;
const kernelDefaults = { max: 262_144, establishedSeconds: 432_000 } as const;

export class Copies {
  /** The latest refusal of a connection, other than for lack of room. */
  refusal: { reason: string; atMs: number } | undefined;
  /** When a connection last found no room. */
  fullAtMs = -Infinity;
  /** The reply's tuple of each copy. An update cannot change that. */
  private written = new Map<Key, Packed>();
  /** The copies from before the table that is arriving, which it has not named yet. */
  private doubtful = new Map<Key, Packed>();
  private settings: { max: number; establishedSeconds: number; atMs: number } | undefined;

  constructor(private readonly table: ConntrackTable) {}

  get size(): number {
    return this.written.size + this.doubtful.size;
  }

  /** How many connections fit. */
  get room(): number {
    return Math.floor(this.readSettings().max * (1 - freeShare));
  }

  has(key: Key): boolean {
    return this.written.has(key);
  }

  /** Call this when a whole table begins to arrive, and `sweep` when it has. */
  doubtAll(): void {
    if (this.doubtful.size === 0) this.doubtful = this.written;
    else for (const [key, reply] of this.written) this.doubtful.set(key, reply);
    this.written = new Map();
  }

  /** From now on the entries are this gateway's own. */
  disown(): void {
    this.written = new Map();
    this.doubtful = new Map();
  }

  /**
   * Writes the entries in place of any that have their tuples. Those may be left from when this gateway was active, with
   * sequence numbers that no update can clear.
   */
  write(entries: readonly ConntrackEntry[]): void {
    const { room } = this;
    const known: ConntrackEntry[] = [];
    const fresh: ConntrackEntry[] = [];
    for (const entry of entries.map((one) => this.prolonged(one))) {
      const [key, reply] = [keyOf(entry), packTuple(entry.reply)];
      const former = this.written.get(key) ?? this.doubtful.get(key);
      this.doubtful.delete(key);
      if (former === undefined && this.written.size >= room) this.fullAtMs = performance.now();
      else {
        this.written.set(key, reply);
        (former === reply ? known : fresh).push(entry);
      }
    }
    const errnos = this.table.write(known.map(updateOf));
    for (const entry of this.create([...fresh, ...known.filter((_, index) => errnos[index] !== 0)]))
      this.written.delete(keyOf(entry));
  }

  /** For a gateway that has just become active. An entry that it has made itself stays, if it translates alike. */
  add(entries: readonly ConntrackEntry[]): void {
    const missing = entries.filter(({ protocol, original, reply }) => {
      const present = this.table.find(protocol, original);
      return !present || packTuple(present.reply) !== packTuple(reply);
    });
    this.create(missing.map((entry) => this.prolonged(entry)));
  }

  remove(keys: readonly Key[]): void {
    const copied = keys.filter((key) => this.written.delete(key) || this.doubtful.delete(key));
    this.table.write(copied.map(parseKey).map(({ protocol, original }) => deletionOf(protocol, original)));
  }

  /**
   * Removes what the last whole table did not have, also if an earlier daemon copied it or this gateway carried it.
   * It stops as soon as `isWanted` is false.
   */
  async sweep(scope: Scope, isWanted: () => boolean): Promise<void> {
    const slice = new TimeSlice();
    for (const entries of this.table.list()) {
      const stale = entries.filter((entry) => {
        const key = keyOf(entry);
        return !this.written.has(key) && (this.doubtful.has(key) || scope.kindOf(entry) === "shared");
      });
      this.table.write(stale.map(({ protocol, original }) => deletionOf(protocol, original)));
      await slice.pause();
      if (!isWanted()) return;
    }
    this.doubtful = new Map();
  }

  /** Returns those that the kernel refused. */
  private create(entries: readonly ConntrackEntry[]): ConntrackEntry[] {
    const firstErrnos = this.table.write(entries.map(creationOf));
    const failed = entries.filter((_, index) => firstErrnos[index] !== 0);
    const errnos = this.table.write(
      failed.flatMap((entry) => [
        deletionOf(entry.protocol, entry.original),
        deletionOf(entry.protocol, entry.reply),
        creationOf(entry),
      ]),
    );
    return failed.filter((_, index) => {
      const errno = errnos[3 * index + 2] ?? 0;
      if (errno === constants.errno.ENOMEM) this.fullAtMs = performance.now();
      else if (errno !== 0)
        this.refusal = { reason: new KernelError("write a connection", errno).message, atMs: performance.now() };
      return errno !== 0;
    });
  }

  /** A TCP entry's timeout is short while data is in flight, and becomes days with no event when the data is through. */
  private prolonged(entry: ConntrackEntry): ConntrackEntry {
    const isEstablished = entry.protocol === ipProtocols.tcp && entry.state === tcpStates.established;
    const least = isEstablished && entry.timeoutSeconds <= inFlightSeconds ? this.readSettings().establishedSeconds : 0;
    return { ...entry, timeoutSeconds: Math.min(2 ** 31, Math.max(least, entry.timeoutSeconds) + spareSeconds) };
  }

  private readSettings(): NonNullable<Copies["settings"]> {
    const atMs = performance.now();
    if (this.settings && atMs - this.settings.atMs < 1000) return this.settings;
    const max = conntrackSetting("max") ?? kernelDefaults.max;
    const establishedSeconds = conntrackSetting("tcp_timeout_established") ?? kernelDefaults.establishedSeconds;
    return (this.settings = { max: max === 0 ? Infinity : max, establishedSeconds, atMs });
  }
}
