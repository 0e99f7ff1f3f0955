// The settings for WAN tracking, policies and rules. They cover all that an mwan3 file can say, and more.
import * as z from "zod";
import type { RoutingIntent } from "../../cnf/intent.ts";
import * as match from "../../cnf/match/fields.ts";
import { verdicts } from "../../cnf/model.ts";
import { longestHoldMs } from "../../cnf/tracking/damping.ts";
import { probeMethods, type QualityLimits, type Thresholds } from "../../cnf/tracking/options.ts";
import { setEntries, targets, trackRanges } from "../../cnf/uci/schemas.ts";
import * as field from "../../native/parsing/fields.ts";
import { limits } from "../../native/parsing/limits.ts";
import type { Origin } from "../../native/parsing/origin.ts";

const measures = ["lossPercent", "latencyMs", "jitterMs"] as const;
/** A schema for an optional number above 0, up to `most`. */
export const positiveNumber = (most: number): z.ZodOptional<z.ZodNumber> => {
  const error = `a number above 0, up to ${most}`;
  return z
    .number({ error })
    .refine((value) => value > 0 && value <= most, { error })
    .optional();
};
const qualityLimits = {
  lossPercent: positiveNumber(100),
  latencyMs: positiveNumber(1_000_000),
  jitterMs: positiveNumber(1_000_000),
};
/**
 * The default recovery thresholds, as shares of the failure thresholds. Loss is the noisiest measure, so it gets the
 * widest gap.
 */
const recoveryShares = { lossPercent: 0.5, latencyMs: 0.8, jitterMs: 0.7 } as const;

export const thresholds = z
  .object({ ...qualityLimits, recovery: z.object(qualityLimits).prefault({}) })
  .refine(
    ({ recovery, ...failure }) =>
      measures.every((measure) => {
        const recoversAt = recovery[measure];
        // A measure with no failure threshold may have no recovery threshold either.
        return recoversAt === undefined || recoversAt < (failure[measure] ?? 0);
      }),
    {
      path: ["recovery"],
      error: "figures below the thresholds that they go with",
    },
  )
  .transform(({ recovery: given, ...failure }): Thresholds => {
    const recovery: QualityLimits = {};
    for (const measure of measures)
      recovery[measure] = given[measure] ?? (failure[measure] && failure[measure] * recoveryShares[measure]);
    return { failure, recovery };
  });

const durationMs = field.wholeNumber(10, 3_600_000).optional();

export const track = z.object({
  targets: targets.check(field.atMost(limits.targets, "targets")).optional(),
  method: z.enum(probeMethods).optional(),
  port: field.port.optional(),
  pace: z.enum(["steady", "mwan3"]).optional(),
  reliability: field.wholeNumber(1, 16).optional(),
  count: trackRanges.count.optional(),
  timeoutMs: durationMs,
  intervalMs: durationMs,
  failureIntervalMs: durationMs,
  recoveryIntervalMs: durationMs,
  standbyIntervalMs: durationMs,
  keepFailureInterval: z.boolean().optional(),
  down: trackRanges.rounds.optional(),
  up: trackRanges.rounds.optional(),
  flushAfterMs: field.wholeNumber(0, 3_600_000).optional(),
  flapHoldMs: field.wholeNumber(0, longestHoldMs).optional(),
  initialState: z.enum(["online", "offline"]).optional(),
  size: trackRanges.size.optional(),
  ttl: trackRanges.ttl.optional(),
  window: field.wholeNumber(5, 1000).optional(),
  quality: thresholds.optional(),
});

const member = z
  .object({
    wan: z.string().optional(),
    slice: field.objectName.optional(),
    peer: field.objectName.optional(),
    family: match.family.optional(),
    metric: field.wholeNumber(1, 256).default(1),
    weight: field.wholeNumber(1, 1000).default(1),
  })
  .refine(({ wan, slice, peer }) => (wan === undefined ? slice && peer : !slice && !peer), {
    error: "either wan, or both slice and peer",
  })
  .refine(({ peer, family }) => !peer || family !== 6, {
    path: ["family"],
    error: "ipv4, as a slice carries no other",
  });

const policy = z.object({
  members: z.array(member),
  lastResort: z.enum(verdicts).default("unreachable"),
  thresholds: thresholds.optional(),
  failback: z.boolean().optional(),
});

const rule = z.object({
  name: z.string().optional(),
  policy: z.string({ error: "a policy's name, default, unreachable or blackhole" }),
  family: match.family.optional(),
  protocol: match.protocols.optional(),
  interface: z.string().optional(),
  source: match.addressClause.default([]),
  sourcePort: match.ports.optional(),
  destination: match.addressClause.default([]),
  destinationPort: match.ports.optional(),
  destinationSet: z.string().optional(),
  sticky: z.boolean().default(false),
  stickyTimeoutSeconds: field.wholeNumber(1, 1_000_000).default(600),
});

export const routingFields = {
  policies: z.record(z.string(), policy).check(field.atMost(limits.rules, "policies")).default({}),
  rules: z.array(rule).check(field.atMost(limits.rules, "rules")).default([]),
  addressSets: z.record(z.string(), setEntries.default([])).default({}),
  bypassTables: z.array(field.wholeNumber(1, 2 ** 31 - 1)).default([]),
  failback: z.boolean().default(false),
};

/** Converts the settings' policies and rules to the form that the mwan3 file and SDEWAN resources also take. */
export function toRoutingIntent(fields: z.infer<z.ZodObject<typeof routingFields>>, origin: Origin): RoutingIntent {
  return {
    interfaces: [],
    logicalInterfaces: new Map(),
    policies: Object.entries(fields.policies).map(([name, { members, ...rest }]) => ({
      ...rest,
      name,
      origin,
      path: ["policies", name],
      members: members.map(({ wan, slice = "", peer = "", ...others }, index) => ({
        ...others,
        name: wan ?? `${slice}/${peer}`,
        ...(wan === undefined ? { peer: { slice, name: peer } } : {}),
        origin,
        path: ["policies", name, "members", index, wan === undefined ? "peer" : "wan"],
      })),
    })),
    rules: fields.rules.map((one, index) => {
      const at = (key: string): PropertyKey[] => ["rules", index, key];
      return {
        name: one.name ?? `rules[${index}]`,
        origin,
        path: ["rules", index],
        portsPath: at(one.destinationPort ? "destinationPort" : "sourcePort"),
        match: {
          family: one.family,
          protocols: one.protocol,
          sources: [one.source],
          destinations: [one.destination],
          sourcePorts: one.sourcePort,
          destinationPorts: one.destinationPort,
        },
        sourceInterface:
          one.interface === undefined ? undefined : { name: one.interface, origin, path: at("interface") },
        addressSet:
          one.destinationSet === undefined
            ? undefined
            : { name: one.destinationSet, origin, path: at("destinationSet") },
        policy: { name: one.policy, origin, path: at("policy") },
        stickySeconds: one.sticky ? one.stickyTimeoutSeconds : undefined,
      };
    }),
    addressSets: new Map(Object.entries(fields.addressSets)),
    bypassTables: fields.bypassTables,
  };
}
