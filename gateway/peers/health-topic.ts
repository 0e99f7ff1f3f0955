// What a site tells the peers of a slice about its WANs and its problems.
import * as z from "zod";
import { limits } from "../../native/parsing/limits.ts";
import { channelLimits, type Topic } from "./protocol.ts";

export const healthLimits = { nameLength: 40, reasonLength: 60, problems: 32, count: 9999 } as const;

/** Replaces what a terminal or a log would act on, and what would hide or reorder the text around it. */
export function plainText(text: string): string {
  return text.replace(/[\p{C}\p{Zl}\p{Zp}]/gu, " ");
}

const name = z.string().min(1).max(healthLimits.nameLength).transform(plainText);

const wan = z.object({
  name,
  state: z.enum(["online", "offline", "disabled"]),
  reason: z.string().max(healthLimits.reasonLength).transform(plainText).optional(),
  active: z.boolean(),
  metered: z.boolean(),
  backup: z.boolean(),
  /** These two are told only while they hold. */
  drained: z.boolean().optional(),
  overBudget: z.boolean().optional(),
  /** For a WAN that can carry tunnels: the place that the site's probes give for a path on it. */
  place: z.int().min(0).max(limits.wans).optional(),
});

const problem = z.object({
  /** A later release may have codes that this one lacks. */
  code: z.string().regex(/^[a-z][a-z\d-]{0,39}$/),
  severity: z.enum(["error", "warning"]),
  wan: name.optional(),
  count: z.int().min(1).max(healthLimits.count),
});

const health = z.object({
  wans: z
    .array(wan)
    .max(limits.wans)
    .refine((wans) => new Set(wans.map((one) => one.name)).size === wans.length),
  problems: z.array(problem).max(healthLimits.problems),
});

const schema = z.union([health, z.object({ declined: z.literal(true) })]);

export type ToldWan = z.infer<typeof wan>;
export type ToldProblem = z.infer<typeof problem>;
export type ToldHealth = z.infer<typeof health>;
export type HealthRecord = z.infer<typeof schema>;

/** It has one record, with the key of the topic `site`. */
export const healthTopic: Topic<HealthRecord> = {
  name: "health",
  schema,
  mostRecords: 1,
  mostBytes: channelLimits.recordBytes,
};
