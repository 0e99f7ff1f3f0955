import type { Outcome, Problem } from "../errors/problem.ts";

export function keptRunning(problem: Problem): Problem {
  return problem.severity === "error"
    ? { ...problem, message: `${problem.message} The last good version stays in use.` }
    : problem;
}

/** One reading of a set of inputs. `kept` is the next reading's `former`, so an input that is gone is forgotten. */
export class LastGood<Raw> {
  readonly kept = new Map<string, Raw>();

  constructor(readonly former: ReadonlyMap<string, Raw>) {}

  /**
   * Interprets the current version or, if that is refused, the last one that was not. `standInsFor` may give other
   * versions to try in the place of that one, best first. The first that is accepted is kept, or else the last.
   */
  read<Value>(
    key: string,
    current: Outcome<Raw>,
    interpret: (raw: Raw) => Outcome<Value>,
    standInsFor: (former: Raw) => Raw[] = (former) => [former],
  ): Outcome<Value> {
    const outcome = current.value === undefined ? { problems: current.problems } : interpret(current.value);
    if (outcome.value !== undefined && current.value !== undefined) {
      this.kept.set(key, current.value);
      return outcome;
    }
    const former = this.former.get(key);
    for (const standIn of former === undefined ? [] : standInsFor(former)) {
      this.kept.set(key, standIn);
      const { value } = interpret(standIn);
      if (value !== undefined) return { value, problems: outcome.problems.map(keptRunning) };
    }
    return outcome;
  }
}
