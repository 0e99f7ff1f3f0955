import type { Outcome, Problem } from "../errors/problem.ts";

/** Adds to an error's message that the last good version stays in use. A warning is returned unchanged. */
export function keptRunning(problem: Problem): Problem {
  return problem.severity === "error"
    ? { ...problem, message: `${problem.message} The last good version stays in use.` }
    : problem;
}

/**
 * Falls back to the last good version of each input that is refused. Use one instance for one reading of the inputs,
 * and give its `kept` to the next as `previous`. An input that is not read again is forgotten.
 */
export class LastGood<Raw> {
  readonly kept = new Map<string, Raw>();

  constructor(readonly previous: ReadonlyMap<string, Raw>) {}

  /**
   * Returns `interpret` of the current version. If that is refused, returns the last good version's value with the
   * current version's problems.
   *
   * `fallbacksFor` may turn the last good version into several to try, best first. The first that is accepted is kept
   * for the next reading. If none is, the last is kept and no value is returned.
   */
  read<Value>(
    key: string,
    current: Outcome<Raw>,
    interpret: (raw: Raw) => Outcome<Value>,
    fallbacksFor: (previous: Raw) => Raw[] = (previous) => [previous],
  ): Outcome<Value> {
    const outcome = current.value === undefined ? { problems: current.problems } : interpret(current.value);
    if (outcome.value !== undefined && current.value !== undefined) {
      this.kept.set(key, current.value);
      return outcome;
    }
    const previous = this.previous.get(key);
    for (const fallback of previous === undefined ? [] : fallbacksFor(previous)) {
      this.kept.set(key, fallback);
      const { value } = interpret(fallback);
      if (value !== undefined) return { value, problems: outcome.problems.map(keptRunning) };
    }
    return outcome;
  }
}
