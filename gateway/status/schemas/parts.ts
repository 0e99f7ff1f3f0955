// What the schemas of the answers share. Only the OpenAPI document loads them; everything else takes just their types.
import * as z from "zod";
import { problemCodes, type Problem, type ProblemCode } from "../../../native/errors/problem.ts";

/** Ties a schema to a type of a lower layer: a field that only one of them has does not compile. */
export type ShapeOf<Value> = { [Key in keyof Value]-?: z.ZodType<Value[Key]> };

export const count = z.int().nonnegative();
export const time = z.iso.datetime();

export const trafficRttMs = z
  .number()
  .optional()
  .describe("The round trip of ordinary traffic, which waits in queues that probes go past.");
export const dropPercent = z
  .number()
  .optional()
  .describe("The share of its packets that this site's own queues dropped in the last few seconds.");

export const problem = z.object({
  code: z.enum(Object.keys(problemCodes) as ProblemCode[]),
  severity: z.enum(["error", "warning"]),
  object: z.string().describe("`Kind/name`, such as `Interface/net1`."),
  namespace: z.string().optional(),
  message: z.string().describe("What is wrong, and how to mend it."),
} satisfies ShapeOf<Problem>);
