import * as z from "zod";
import * as field from "../../native/parsing/fields.ts";

const rateKbps = field.wholeNumber(8, 100_000_000).optional();
const adaptive = z.object({ minPercent: field.wholeNumber(1, 99).default(10) });

/** The keys of a WAN that describe its line. `adaptive` is undefined if it is off. */
export const lineFields = {
  uploadKbps: rateKbps,
  downloadKbps: rateKbps,
  adaptive: z
    .union([z.boolean(), adaptive], { error: "true, false, or a minPercent from 1 to 99" })
    .transform((value) => (value === true ? adaptive.parse({}) : value || undefined))
    .optional(),
};
