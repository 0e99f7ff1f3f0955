// The messages and limits of the peer channel. docs/peer-channel.md specifies them.
import * as z from "zod";

export const channelLimits = {
  /** Of one record's topic, key and value, as JSON. */
  recordBytes: 32 * 1024,
  /** Of the records in one answer. */
  pageBytes: 64 * 1024,
  /** Of a request or an answer as a whole. */
  messageBytes: 72 * 1024,
  topics: 16,
  keyLength: 512,
} as const;

/** One kind of thing that sites tell each other. A topic whose values change their meaning gets a new name. */
export interface Topic<Value = unknown> {
  name: string;
  /** Checks a peer's value. It must bound every text and list, and ignore fields that it does not know. */
  schema: z.ZodType<Value>;
  /** What is kept of one peer's records. */
  mostRecords: number;
  mostBytes: number;
}

const topicName = z.string().max(64);

/** How far a reader has got. Revisions count within an epoch, which changes when the sender restarts. */
const cursor = z.object({ epoch: z.int(), revision: z.int().nonnegative() });

/**
 * A topic, a key, and a value as JSON text, or null if the record has been removed. As text, a peer's value has a plain
 * size and is handled by nothing but its topic's schema, however deeply it is nested.
 */
const record = z.tuple([topicName, z.string().max(channelLimits.keyLength), z.string().nullable()]);

export const readRequest = z.object({
  topics: z.array(topicName).max(channelLimits.topics),
  cursor: cursor.optional(),
});
export const page = z.object({ cursor, hasMore: z.boolean(), records: z.array(record) });

export type Cursor = z.infer<typeof cursor>;
export type ChannelRecord = z.infer<typeof record>;
export type ReadRequest = z.infer<typeof readRequest>;
export type Page = z.infer<typeof page>;

export function jsonBytes(value: Page | ChannelRecord): number {
  return Buffer.byteLength(JSON.stringify(value));
}
