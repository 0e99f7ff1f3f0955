import { isDeepStrictEqual } from "node:util";
import { jsonBytes, type ChannelRecord, type Cursor, type Page, type Topic } from "./protocol.ts";

/** The most refused keys that are remembered, for each topic. */
const mostRefused = 100;

function parsed(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

/** One peer's records of one topic, within the topic's limits. */
class Records {
  readonly values = new Map<string, unknown>();
  /** The keys of the records that were invalid, or had no room. */
  readonly refused = new Set<string>();
  private readonly sizes = new Map<string, number>();
  private bytes = 0;

  constructor(readonly topic: Topic) {}

  /** A record that is refused also ends its key's last value, which the peer no longer vouches for. */
  take(record: ChannelRecord): void {
    const [, key, given] = record;
    this.bytes -= this.sizes.get(key) ?? 0;
    for (const collection of [this.values, this.sizes, this.refused]) collection.delete(key);
    if (given === null) return;
    const { schema, mostRecords, mostBytes } = this.topic;
    const bytes = jsonBytes(record);
    const hasRoom = this.values.size < mostRecords && this.bytes + bytes <= mostBytes;
    const value = hasRoom ? schema.safeParse(parsed(given)).data : undefined;
    if (value === undefined) {
      if (this.refused.size < mostRefused) this.refused.add(key);
      return;
    }
    this.values.set(key, value);
    this.sizes.set(key, bytes);
    this.bytes += bytes;
  }
}

/** By topic's name, the keys whose values have changed or gone. */
export type Changes = Map<string, Set<string>>;

/** What one peer has told this site. */
export class Inbox {
  cursor: Cursor | undefined;
  private current: Records[];
  /** A new epoch's records, until all have come. The last epoch's stay in use meanwhile. */
  private pending: Records[] | undefined;

  /** Records of any other topic are ignored. */
  constructor(private readonly topics: readonly Topic[]) {
    this.current = this.noRecords();
  }

  /** The topics of which some records were refused. */
  get refusedTopics(): string[] {
    return this.current.flatMap(({ topic, refused }) => (refused.size > 0 ? topic.name : []));
  }

  records<Value>(topic: Topic<Value>): ReadonlyMap<string, Value> {
    const records = this.current.find((one) => one.topic === topic);
    return (records?.values ?? new Map()) as ReadonlyMap<string, Value>;
  }

  /** Takes in the answer to a request with `cursor`. */
  take({ cursor, hasMore, records }: Page): Changes {
    if (cursor.epoch !== this.cursor?.epoch) this.pending = this.noRecords();
    this.cursor = cursor;
    const changes: Changes = new Map();
    for (const target of this.pending ?? this.current) {
      const own = records.filter(([topic]) => topic === target.topic.name);
      for (const record of own) target.take(record);
      if (own.length > 0) changes.set(target.topic.name, new Set(own.map(([, key]) => key)));
    }
    if (!this.pending) return changes;
    return hasMore ? new Map<string, Set<string>>() : this.replaceWith(this.pending);
  }

  /** Forgets all that the peer has told. */
  clear(): Changes {
    this.cursor = undefined;
    return this.replaceWith(this.noRecords());
  }

  private noRecords(): Records[] {
    return this.topics.map((topic) => new Records(topic));
  }

  private replaceWith(next: Records[]): Changes {
    const changes: Changes = new Map();
    for (const { topic, values } of next) {
      const former = this.records(topic);
      const keys = [...former.keys(), ...values.keys()];
      const changed = keys.filter((key) => !isDeepStrictEqual(former.get(key), values.get(key)));
      if (changed.length > 0) changes.set(topic.name, new Set(changed));
    }
    this.current = next;
    this.pending = undefined;
    return changes;
  }
}
