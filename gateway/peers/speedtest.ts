// The messages and limits of a speed test between two sites. docs/speedtest.md specifies them.
import * as z from "zod";

export const speedtestLimits = {
  /** Of one run, which is one direction of one path. */
  seconds: 30,
  megabytes: 1000,
  meteredMegabytes: 50,
  /** The most of what is left of a WAN's budget that one run may use. */
  budgetShare: 0.1,
  /** That one gateway's peer may ask for. */
  runsPerHour: 32,
  /** The most delay that a run adds, by the data that it keeps under way. */
  queueMs: 150,
} as const;

/** The first byte on each of a run's two connections. */
export const streamKinds = { data: 0x44, echo: 0x45 } as const;

const queueMs = z.number().min(1).max(speedtestLimits.queueMs);
const bytes = z
  .int()
  .nonnegative()
  .max(speedtestLimits.megabytes * 1e6);

/** What one end allows on a path. */
const terms = z.object({ isMetered: z.boolean(), bytes, queueMs });

const run = z.object({
  /** As the caller sees it. */
  direction: z.enum(["upload", "download"]),
  seconds: z.number().positive().max(speedtestLimits.seconds),
  bytes,
  queueMs,
  mayUseMetered: z.boolean(),
});

/** Without `run` it only asks for the terms. */
export const beginRequest = z.object({ run: run.optional() });
/** A later release may have more reasons to refuse. */
export const beginAnswer = z.union([z.object({ refusal: z.string().max(32) }), z.object({ terms })]);

/** What one end has seen during a run. It has no rates, which would tell a peer of other slices' traffic. */
export const endAnswer = z.object({
  isAtCeiling: z.boolean(),
  /** Absent if the WAN has no stated rate in this direction. */
  isAtStatedRate: z.boolean().optional(),
  /** Absent if the kernel does not tell. */
  isCpuBound: z.boolean().optional(),
});

export type Refusal = "consent" | "busy" | "quota" | "budget" | "metered";
export type Terms = z.infer<typeof terms>;
export type Run = z.infer<typeof run>;
export type BeginRequest = z.infer<typeof beginRequest>;
export type BeginAnswer = z.infer<typeof beginAnswer>;
export type EndAnswer = z.infer<typeof endAnswer>;
