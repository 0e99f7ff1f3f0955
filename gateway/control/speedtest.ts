import * as z from "zod";
import { controlCommand } from "./protocol.ts";

const target = { peer: z.string(), slice: z.string().optional() };

const runResult = z.object({
  /** What TCP delivered. */
  rateKbps: z.number(),
  /** All that this site's WAN carried meanwhile, in Ethernet frames. */
  lineKbps: z.number().optional(),
  /** About how much of that was other traffic, if much was. */
  otherKbps: z.number().optional(),
  bytes: z.number(),
  idleRttMs: z.number(),
  loadedRttMs: z.number().optional(),
  /** The run held back to keep the delay there. Other traffic could raise it further. */
  isDelayCapped: z.boolean(),
  limit: z.enum([
    "ceiling",
    "statedRate",
    "peerStatedRate",
    "cpu",
    "peerCpu",
    "tooShort",
    "reverseTraffic",
    "unknown",
    "line",
    "eitherLine",
  ]),
});

const pathResult = z.object({
  id: z.int(),
  wan: z.string().optional(),
  /** Its WAN at either end is drained. */
  drained: z.boolean().optional(),
  /** Why it was not tested, or not in both directions. */
  skipped: z.string().optional(),
  upload: runResult.optional(),
  download: runResult.optional(),
});

/** A WAN that no path to the peer runs on. */
const unusedWan = z.object({ wan: z.string(), state: z.enum(["drained", "offline", "online"]) });

const suggestion = z.object({
  wan: z.string(),
  setting: z.enum(["uploadKbps", "downloadKbps"]),
  kbps: z.int(),
  /** The peer has stated no rate, so its line may have been the slower one. */
  needsFasterPeer: z.boolean(),
});

export type RunResult = z.infer<typeof runResult>;
export type PathResult = z.infer<typeof pathResult>;
export type UnusedWan = z.infer<typeof unusedWan>;
export type Suggestion = z.infer<typeof suggestion>;

/** Checks that the peer consents, and gives the metered paths that a test would use, with the most bytes of a run. */
export const speedtestTermsCommand = controlCommand(
  "speedtest-terms",
  z.object(target),
  z.object({ metered: z.array(z.object({ id: z.int(), where: z.string(), bytes: z.number() })) }),
);

export const speedtestCommand = controlCommand(
  "speedtest",
  z.object({ ...target, seconds: z.number().positive(), megabytes: z.number().positive(), mayUseMetered: z.boolean() }),
  z.object({
    peer: z.string(),
    slice: z.string(),
    paths: z.array(pathResult),
    unusedWans: z.array(unusedWan),
    suggestions: z.array(suggestion),
  }),
);
