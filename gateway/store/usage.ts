// The format of usage.json.
import * as z from "zod";
import type { MonthCount } from "../../cnf/metering/count.ts";
import { mapOf, type Codec } from "./state-file.ts";

const bytes = { receivedBytes: z.number().nonnegative(), sentBytes: z.number().nonnegative() };
/** Any that a `Date` can hold. */
const month = z.int().min(-1_000_000).max(1_000_000);

const count = z.object({
  ...bytes,
  month,
  startDay: z.int().min(1).max(31),
  reading: z.object({ ...bytes, identity: z.string() }).optional(),
  clockMonth: month.optional(),
  former: z.object({ ...bytes, month, untilMs: z.number() }).optional(),
});

/** By the WAN's device. */
export const usageCodec: Codec<ReadonlyMap<string, MonthCount>> = {
  empty: new Map(),
  schema: z.object({ wans: mapOf(count) }).transform(({ wans }) => wans),
  serialise: (wans) => ({ wans: Object.fromEntries(wans) }),
};
