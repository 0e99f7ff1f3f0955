import { randomInt } from "node:crypto";
import { channelLimits, jsonBytes, type ChannelRecord, type Page, type ReadRequest } from "./protocol.ts";

/** Past this many, removals are forgotten, and readers start again in a new epoch. */
const mostRemovals = 10_000;

interface Entry {
  record: ChannelRecord;
  bytes: number;
  revision: number;
}

function newEpoch(): number {
  return randomInt(2 ** 47);
}

/** The records that this site offers to the peers of one slice. It keeps nothing about its readers. */
export class Outbox {
  /** Grows with each change. */
  revision = 0;
  private epoch = newEpoch();
  /** By topic and key, in order of revision. */
  private readonly entries = new Map<string, Entry>();
  private removals = 0;

  /** Sets a record, or removes it if `value` is undefined. Throws if it is over the channel's limits. */
  set(topic: string, key: string, value: unknown): void {
    const id = `${topic} ${key}`;
    const former = this.entries.get(id)?.record[2];
    const text = value === undefined ? null : JSON.stringify(value);
    if (text === (former ?? null)) return;
    const record: ChannelRecord = [topic, key, text];
    const bytes = jsonBytes(record);
    if (bytes > channelLimits.recordBytes || key.length > channelLimits.keyLength)
      throw new RangeError(`a record of topic ${topic} is too large for the peer channel`);
    this.revision++;
    this.entries.delete(id);
    this.entries.set(id, { record, bytes, revision: this.revision });
    this.removals += Number(text === null) - Number(former === null);
    if (this.removals > mostRemovals) this.forgetRemovals();
  }

  /** Returns the next changes after the request's cursor. With no cursor of this epoch, it starts at the beginning. */
  read({ topics, cursor }: ReadRequest): Page {
    const { epoch } = this;
    let reached = cursor?.epoch === epoch ? cursor.revision : 0;
    let room: number = channelLimits.pageBytes;
    const records: ChannelRecord[] = [];
    for (const { record, bytes, revision } of this.entries.values()) {
      if (revision <= reached || !topics.includes(record[0])) continue;
      room -= bytes + ",".length;
      if (room < 0) return { cursor: { epoch, revision: reached }, hasMore: true, records };
      records.push(record);
      reached = revision;
    }
    return { cursor: { epoch, revision: this.revision }, hasMore: false, records };
  }

  private forgetRemovals(): void {
    for (const [id, { record }] of this.entries) if (record[2] === null) this.entries.delete(id);
    this.removals = 0;
    this.epoch = newEpoch();
  }
}
