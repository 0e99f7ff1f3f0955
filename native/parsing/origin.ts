import { problem, type Problem, type ProblemCode, type Severity, type Subject } from "../errors/problem.ts";

export type FieldPath = readonly PropertyKey[];

/** Where an input came from, so that a problem can point at it. */
export interface Origin extends Subject {
  /** Such as `site.yaml:12`: the field's own line, or that of the nearest field around it. */
  locate(path: FieldPath): string;
}

function fieldName(path: FieldPath): string {
  return path
    .map((step) => (typeof step === "number" ? `[${step}]` : `.${String(step)}`))
    .join("")
    .replace(/^\./, "");
}

export function problemAt(
  code: ProblemCode,
  origin: Origin,
  path: FieldPath,
  message: string,
  severity?: Severity,
): Problem {
  const place = [origin.locate(path), fieldName(path)].filter((part) => part !== "");
  return problem(code, origin, [...place, message].join(": "), severity);
}
