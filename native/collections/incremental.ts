// Lets a pass reuse the results of the pure functions whose arguments are as in the pass before.

/** An object with methods counts as data if this field has all that it stands for. */
export const comparedAs = Symbol("comparedAs");

interface Comparable {
  readonly [comparedAs]: string;
}

/**
 * A value that holds only data. A function or an object with methods could answer differently while it looks the same.
 * The one exception is an origin's `locate`, which is fixed once its input has been parsed.
 */
type Data<Value> = unknown extends Value
  ? Value
  : Value extends string | number | boolean | undefined | Comparable
    ? Value
    : Value extends (...parameters: never[]) => unknown
      ? never
      : Value extends ReadonlyMap<infer Key, infer Item>
        ? ReadonlyMap<Data<Key>, Data<Item>>
        : Value extends ReadonlySet<infer Item>
          ? ReadonlySet<Data<Item>>
          : { [Field in keyof Value]: Field extends "locate" ? Value[Field] : Data<Value[Field]> };

/** Compares data by value. It looks at a pair of objects once, however many values share them. */
export class Equality {
  private readonly same = new Map<object, object>();
  private readonly different = new Map<object, object>();

  /** Order counts, also that of fields. What is no data is equal only to itself. */
  holds(one: unknown, other: unknown): boolean {
    if (Object.is(one, other)) return true;
    if (typeof one !== "object" || typeof other !== "object" || one === null || other === null) return false;
    if (this.same.get(one) === other) return true;
    if (this.different.get(one) === other) return false;
    const isSame = this.holdsInside(one, other);
    (isSame ? this.same : this.different).set(one, other);
    return isSame;
  }

  holdsForEach(some: readonly unknown[], others: readonly unknown[]): boolean {
    if (some.length !== others.length) return false;
    for (let index = 0; index < some.length; index++) if (!this.holds(some[index], others[index])) return false;
    return true;
  }

  private holdsInside(one: object, other: object): boolean {
    const prototype: unknown = Object.getPrototypeOf(one);
    if (prototype !== Object.getPrototypeOf(other)) return false;
    if (Array.isArray(one)) return this.holdsForEach(one, other as unknown[]);
    if (comparedAs in one) return one[comparedAs] === (other as Comparable)[comparedAs];
    if (one instanceof Map || one instanceof Set) {
      const theirs = other as typeof one;
      return (
        this.holdsForEach([...one.keys()], [...theirs.keys()]) &&
        this.holdsForEach([...one.values()], [...theirs.values()])
      );
    }
    return (
      prototype === Object.prototype &&
      this.holdsForEach(Object.keys(one), Object.keys(other)) &&
      this.holdsForEach(Object.values(one), Object.values(other))
    );
  }
}

/** Whether two values hold the same data. It is quickest where they share objects. */
export function isSameData(one: unknown, other: unknown): boolean {
  return new Equality().holds(one, other);
}

interface Call {
  given: readonly unknown[];
  result: unknown;
}

/** The last call of each incremental function, by its name for the call. */
type Calls = Map<object, Map<string | undefined, Call>>;

let active: { calls: Calls; equality: Equality } | undefined;

/** The results that passes share. Nothing is ever dropped from it: an audit starts a new one. */
export class ResultCache {
  private readonly calls: Calls = new Map();

  /** Runs `work`, which must not wait. The incremental functions that it calls use this cache. */
  during<Value>(work: () => Value): Value {
    const outer = active;
    active = { calls: this.calls, equality: new Equality() };
    try {
      return work();
    } finally {
      active = outer;
    }
  }
}

/**
 * Wraps a pure function so that, within `ResultCache.during`, it returns its last result if all of its arguments are
 * equal to the last ones. Elsewhere it always computes. There is no separate key that could miss an input, and the
 * linter allows this call only at the top of a module, where a function has nothing else to read. Neither the
 * arguments nor the result may be changed afterwards.
 *
 * A function that is called once for each of many things needs `nameOf`, which picks the earlier call to compare with.
 * A poor name costs time, but cannot give a wrong result.
 */
export function incremental<Given extends readonly unknown[], Result>(
  compute: ((...given: Given) => Result) & (Given extends Data<Given> ? unknown : "its arguments must be plain data"),
  nameOf?: (first: Given[0]) => string | undefined,
): (...given: Given) => Result {
  return (...given) => {
    if (!active) return compute(...given);
    const calls = active.calls.get(compute) ?? new Map<string | undefined, Call>();
    active.calls.set(compute, calls);
    const name = nameOf?.(given[0]);
    const last = calls.get(name);
    const result =
      last && active.equality.holdsForEach(given, last.given) ? (last.result as Result) : compute(...given);
    // The newest arguments are kept, as the next ones share the most objects with them.
    calls.set(name, { given, result });
    return result;
  };
}
