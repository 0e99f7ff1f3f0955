import { problem, type Problem, type ProblemCode, type Severity, type Subject } from "../errors/problem.ts";

export type FieldPath = readonly PropertyKey[];

/** Where an input came from, so that a problem can point at it. */
export interface Origin extends Subject {
  /** Returns a place such as `site.yaml:12`: the field's line, or else that of the nearest field around it. */
  locate(path: FieldPath): string;
}

function fieldName(path: FieldPath): string {
  return path
    .map((step) => (typeof step === "number" ? `[${step}]` : `.${String(step)}`))
    .join("")
    .replace(/^\./, "");
}

/** Makes a problem whose message starts with the file, the line and the field's name. */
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
