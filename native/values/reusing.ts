/**
 * Maps a list, but takes from the last call each result whose item had the same key. Nearly all that one pass reads
 * or plans is as it was in the last. The key must say all that `compute` looks at, and no caller may change a result.
 */
export function reusing<Item, Value>(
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
