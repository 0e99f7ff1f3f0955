// The format of drains.json.
import * as z from "zod";
import type { Codec } from "./state-file.ts";

/** The devices of the WANs that are drained. */
export const drainsCodec: Codec<readonly string[]> = {
  empty: [],
  schema: z.object({ devices: z.array(z.string()) }).transform(({ devices }) => devices),
  serialise: (devices) => ({ devices }),
};
