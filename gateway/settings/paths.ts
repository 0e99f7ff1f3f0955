// How paths are probed, and how long keys are kept.
import * as z from "zod";
import type { Thresholds } from "../../cnf/tracking/options.ts";
import * as field from "../../native/parsing/fields.ts";
import { positiveNumber, thresholds } from "./routing.ts";

const hourMs = 3_600_000;
const dayMs = 86_400_000;

export interface PathOptions {
  /** The probe interval while a path carries traffic, or may be down. */
  probeIntervalMs: number;
  idleIntervalMs: number;
  /** For an idle path on a WAN that either end calls metered. */
  meteredIntervalMs: number;
  /** A path is down when nothing at all has been received on it for this long. */
  silenceMs: number;
  /** How long a path that has failed must work before traffic returns. It doubles with each failure that follows soon. */
  returnAfterMs: number;
  /** A path that fails these is used only when no other is left. */
  quality: Thresholds;
}

export const paths = z
  .object({
    probeIntervalMs: field.wholeNumber(25, 10_000).default(50),
    idleIntervalMs: field.wholeNumber(25, 20_000).default(1000),
    meteredIntervalMs: field.wholeNumber(25, 3_600_000).default(10_000),
    silenceMs: field.wholeNumber(100, 60_000).default(340),
    returnAfterMs: field.wholeNumber(0, 3_600_000).default(3000),
    quality: thresholds.prefault({ lossPercent: 15, latencyMs: 1000 }),
  })
  .refine(({ probeIntervalMs, silenceMs }) => silenceMs >= 3 * probeIntervalMs, {
    path: ["silenceMs"],
    error: "at least three times probeIntervalMs",
  })
  .prefault({});

export const defaultRenegotiateSeconds = 3600;

export const keys = z
  .object({
    keepOldHours: positiveNumber(10_000),
    warnDays: positiveNumber(10_000),
    renegotiateSeconds: field.wholeNumber(2, 86_400).default(defaultRenegotiateSeconds),
  })
  .transform(({ keepOldHours, warnDays = 14, renegotiateSeconds }) => ({
    renegotiateSeconds,
    /** With no deadline, old keys stay for as long as they are needed. */
    keepOldMs: keepOldHours === undefined ? undefined : keepOldHours * hourMs,
    warnMs: warnDays * dayMs,
  }))
  .prefault({});

export type KeyOptions = z.infer<typeof keys>;
