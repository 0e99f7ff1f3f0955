/**
 * Wraps `compute` so that it runs once for each key object. A result is freed with its key. This saves work in every
 * pass, because an unchanged resource stays the same object. Callers share the result, so they must not change it.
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
 * Returns a function that maps a list with `compute`, and reuses the previous call's result for each item with the same
 * key. This saves work because little changes from one pass to the next. The key must cover everything that `compute`
 * reads, and callers must not change a result.
 */
export function memoizeList<Item, Value>(
  keyOf: (item: Item) => string,
  compute: (item: Item) => Value,
): (items: readonly Item[]) => Value[] {
  let known = new Map<string, Value>();
  return (items) => {
    const previous = known;
    known = new Map();
    return items.map((item) => {
      const key = keyOf(item);
      const value = previous.has(key) ? (previous.get(key) as Value) : compute(item);
      known.set(key, value);
      return value;
    });
  };
}
