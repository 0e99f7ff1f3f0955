// The formats of health.json and names.json.
import * as z from "zod";
import type { Address } from "../../native/values/address.ts";
import * as field from "../../native/values/fields.ts";
import { mapOf, type Codec } from "./state-file.ts";

export const failingCodec: Codec<string[]> = {
  empty: [],
  schema: z.object({ failing: z.array(z.string()) }).transform(({ failing }) => failing),
  serialise: (failing) => ({ failing }),
};

export const namesCodec: Codec<ReadonlyMap<string, Address[]>> = {
  empty: new Map(),
  schema: z.object({ names: mapOf(z.array(field.ipv4Address)) }).transform(({ names }) => names),
  serialise: (names) => ({ names: Object.fromEntries(names) }),
};
