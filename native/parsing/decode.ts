import type * as z from "zod";
import { hasErrors, type Outcome, type Problem } from "../errors/problem.ts";
import { conform, isMapping, type UnknownKey } from "./conform.ts";
import { grouped } from "./extent.ts";
import { didYouMean, nearMiss } from "./near-miss.ts";
import { problemAt, type FieldPath, type Origin } from "./origin.ts";

/**
 * What to do about an unknown key. In our own files we `refuse` it. Other projects' formats gain keys, so there we
 * `warn`. A likely misspelling of a known key is always an error: a misspelt ceiling must not mean no ceiling.
 */
export type UnknownKeyPolicy = "refuse" | "warn";

export const maxProblems = 100;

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

function describeUnknownKey(
  { path, key, known, repeated }: UnknownKey,
  origin: Origin,
  policy: UnknownKeyPolicy,
): Problem {
  const at = [...path, key.length > 40 ? "(a long key)" : key];
  if (repeated) return problemAt("key-unknown", origin, at, "this key stands twice. Remove one.");
  if (nearMiss(key, known)) return problemAt("key-unknown", origin, at, `unknown key.${didYouMean(key, known)}`);
  const expected = `Expected one of: ${known.join(", ")}.`;
  if (policy === "refuse") return problemAt("key-unknown", origin, at, `unknown key. ${expected}`);
  return problemAt("key-unknown", origin, at, `unknown key, ignored. ${expected}`, "warning");
}

/** Runs the schema. Returns undefined if there are so many errors, about 100,000, that zod overflows the stack. */
function validate<Value>(schema: z.ZodType<Value>, input: unknown): z.ZodSafeParseResult<Value> | undefined {
  try {
    return schema.safeParse(input, { reportInput: true, error: expectation });
  } catch (error) {
    if (error instanceof RangeError) return undefined;
    throw error;
  }
}

/** A mapping that fails a choice between a scalar and a mapping is wrong in its fields, so those are named. */
function fieldIssues(issue: z.core.$ZodIssue): z.core.$ZodIssue[] {
  const inner = issue.code === "invalid_union" ? issue.errors.flat().filter(({ path }) => path.length > 0) : [];
  return inner.length > 0 ? inner.map((one) => ({ ...one, path: [...issue.path, ...one.path] })) : [issue];
}

function toProblem(issue: z.core.$ZodIssue, origin: Origin, path: FieldPath): Problem {
  if (issue.code !== "custom" || !issue.params?.isLimit)
    return problemAt("value-invalid", origin, path, describeIssue(issue));
  const count = grouped(Object.keys(issue.input as object).length);
  return problemAt("limit-exceeded", origin, path, `expected ${issue.message}, got ${count}. Remove some.`);
}

/**
 * Normalizes users' input with `conform`, and checks it against a schema. Returns the value with any warnings, or else
 * the problems and, in `faulty`, the paths of the bad fields. The schema's error texts must complete the sentence
 * "expected …".
 */
export function decode<Value>(
  schema: z.ZodType<Value>,
  input: unknown,
  origin: Origin,
  policy: UnknownKeyPolicy,
): Outcome<Value> & { faulty?: FieldPath[] } {
  const unknownKeys: UnknownKey[] = [];
  const singles = new Set<string>();
  const result = validate(schema, conform(schema, input, [], { unknownKeys, singles }));
  if (!result) {
    const message = "it has too many wrong values to list. Check that this is the input that you meant.";
    return { problems: [problemAt("value-invalid", origin, [], message)] };
  }
  const problems = unknownKeys.slice(0, maxProblems).map((entry) => describeUnknownKey(entry, origin, policy));
  if (result.success && !hasErrors(problems)) return { value: result.data, problems };
  const issues = result.error?.issues.flatMap(fieldIssues) ?? [];

  // A misspelt key is one mistake, not an unknown key and a missing one.
  const meant = new Set(
    unknownKeys.slice(0, maxProblems).map(({ path, key, known }) => [...path, nearMiss(key, known)].join()),
  );
  for (const issue of issues.slice(0, maxProblems)) {
    const path = issue.path.reduce<PropertyKey[]>(
      (written, step) => (step === 0 && singles.has(written.join()) ? written : [...written, step]),
      [],
    );
    if (!meant.has(path.join())) problems.push(toProblem(issue, origin, path));
  }
  return {
    problems,
    faulty: [...unknownKeys.map(({ path, key }) => [...path, key]), ...issues.map(({ path }) => path)],
  };
}

/**
 * Decodes a mapping without its bad fields, which take their defaults. Returns undefined if that fails too. Use it for
 * objects that are safer partly read than dropped.
 */
export function salvage<Value>(schema: z.ZodType<Value>, input: unknown, origin: Origin): Value | undefined {
  const { value, faulty = [] } = decode(schema, input, origin, "refuse");
  if (value !== undefined || !isMapping(input)) return value;
  const bad = new Set(faulty.map(([key]) => String(key).toLowerCase()));
  const rest = Object.entries(input).filter(([key]) => !bad.has(key.trim().toLowerCase()));
  return decode(schema, Object.fromEntries(rest), origin, "refuse").value;
}
