import type * as z from "zod";
import { hasErrors, type Outcome, type Problem } from "../errors/problem.ts";
import { conform, isMapping, type StrayKey } from "./conform.ts";
import { grouped } from "./extent.ts";
import { didYouMean, nearMiss } from "./near-miss.ts";
import { problemAt, type FieldPath, type Origin } from "./origin.ts";

/**
 * What an unknown key means. Our own files `refuse` it. Other projects' formats grow, so there we `warn`, unless
 * the key is a slip for a known one: a misspelt ceiling must not read as no ceiling.
 */
export type UnknownKeys = "refuse" | "warn";

export const mostProblems = 100;

const typeNames: Partial<Record<string, string>> = {
  string: "text",
  number: "a number",
  int: "a whole number",
  boolean: "true or false",
  array: "a list",
  object: "a mapping of keys to values",
  record: "a mapping of keys to values",
};

function show(value: unknown): string {
  if (value === undefined || value === null) return "nothing";
  if (Array.isArray(value)) return "a list";
  if (isMapping(value)) return "a mapping";
  const text = JSON.stringify(value);
  // Long text in the wrong field may be a key.
  return text.length > 60 ? `text of ${text.length - 2} characters` : text;
}

/** Used where a schema does not name what it expects. */
function expectation(issue: z.core.$ZodRawIssue): string | undefined {
  if (issue.code === "invalid_type") return typeNames[issue.expected] ?? issue.expected;
  if (issue.code === "invalid_value") return `one of ${issue.values.map(String).join(", ")}`;
  return undefined;
}

function describeIssue(issue: z.core.$ZodIssue): string {
  if (issue.code === "invalid_key") return `expected ${issue.issues.map(({ message }) => message).join()} as the key.`;
  const hint =
    issue.code === "invalid_value" && typeof issue.input === "string"
      ? didYouMean(issue.input, issue.values.map(String))
      : "";
  return `expected ${issue.message}, got ${show(issue.input)}.${hint}`;
}

function describeStray({ path, key, known, repeated }: StrayKey, origin: Origin, policy: UnknownKeys): Problem {
  const at = [...path, key.length > 40 ? "(a long key)" : key];
  if (repeated) return problemAt("key-unknown", origin, at, "this key stands twice. Remove one.");
  if (nearMiss(key, known)) return problemAt("key-unknown", origin, at, `unknown key.${didYouMean(key, known)}`);
  const expected = `Expected one of: ${known.join(", ")}.`;
  if (policy === "refuse") return problemAt("key-unknown", origin, at, `unknown key. ${expected}`);
  return problemAt("key-unknown", origin, at, `unknown key, ignored. ${expected}`, "warning");
}

/** Undefined if the mistakes are so many, some 100,000, that zod overflows the stack in gathering them. */
function validate<Value>(schema: z.ZodType<Value>, input: unknown): z.ZodSafeParseResult<Value> | undefined {
  try {
    return schema.safeParse(input, { reportInput: true, error: expectation });
  } catch (error) {
    if (error instanceof RangeError) return undefined;
    throw error;
  }
}

function toProblem(issue: z.core.$ZodIssue, origin: Origin, path: FieldPath): Problem {
  if (issue.code !== "custom" || !issue.params?.isLimit)
    return problemAt("value-invalid", origin, path, describeIssue(issue));
  const count = grouped(Object.keys(issue.input as object).length);
  return problemAt("limit-exceeded", origin, path, `expected ${issue.message}, got ${count}. Remove some.`);
}

/** Checks users' input against a schema whose error texts complete the sentence "expected …". */
export function decode<Value>(
  schema: z.ZodType<Value>,
  input: unknown,
  origin: Origin,
  unknownKeys: UnknownKeys,
): Outcome<Value> & { faulty?: FieldPath[] } {
  const strays: StrayKey[] = [];
  const singles = new Set<string>();
  const result = validate(schema, conform(schema, input, [], { strays, singles }));
  if (!result) {
    const message = "it has too many wrong values to list. Check that this is the input that you meant.";
    return { problems: [problemAt("value-invalid", origin, [], message)] };
  }
  const problems = strays.slice(0, mostProblems).map((stray) => describeStray(stray, origin, unknownKeys));
  if (result.success && !hasErrors(problems)) return { value: result.data, problems };
  const issues = result.error?.issues ?? [];

  // A misspelt key is one mistake, not an unknown key and a missing one.
  const meant = new Set(
    strays.slice(0, mostProblems).map(({ path, key, known }) => [...path, nearMiss(key, known)].join()),
  );
  for (const issue of issues.slice(0, mostProblems)) {
    const path = issue.path.reduce<PropertyKey[]>(
      (written, step) => (step === 0 && singles.has(written.join()) ? written : [...written, step]),
      [],
    );
    if (!meant.has(path.join())) problems.push(toProblem(issue, origin, path));
  }
  return { problems, faulty: [...strays.map(({ path, key }) => [...path, key]), ...issues.map(({ path }) => path)] };
}

/** The mapping's good fields, with defaults for the rest. For objects that are safer half-read than dropped. */
export function salvage<Value>(schema: z.ZodType<Value>, input: unknown, origin: Origin): Value | undefined {
  const { value, faulty = [] } = decode(schema, input, origin, "refuse");
  if (value !== undefined || !isMapping(input)) return value;
  const bad = new Set(faulty.map(([key]) => String(key).toLowerCase()));
  const rest = Object.entries(input).filter(([key]) => !bad.has(key.trim().toLowerCase()));
  return decode(schema, Object.fromEntries(rest), origin, "refuse").value;
}
