/**
 * Computes once for each object, and forgets with it. Every pass asks the same of every resource, and an unchanged
 * resource is the same object. Callers share the result, so none may change it.
 */
export function memoize<Key extends object, Value>(compute: (key: Key) => Value): (key: Key) => Value {
  const known = new WeakMap<Key, Value>();
  return (key) => {
    const held = known.get(key);
    if (held !== undefined || known.has(key)) return held as Value;
    const value = compute(key);
    known.set(key, value);
    return value;
  };
}

/**
 * Maps a list, but takes from the last call each result whose item had the same key. Nearly all that one pass reads
 * or plans is as it was in the last. The key must say all that `compute` looks at, and no caller may change a result.
 */
export function memoizeList<Item, Value>(
  keyOf: (item: Item) => string,
  compute: (item: Item) => Value,
): (items: readonly Item[]) => Value[] {
  let known = new Map<string, Value>();
  return (items) => {
    const former = known;
    known = new Map();
    return items.map((item) => {
      const key = keyOf(item);
      const value = former.has(key) ? (former.get(key) as Value) : compute(item);
      known.set(key, value);
      return value;
    });
  };
}
