/**
 * Wraps `compute` so that it runs once for each key object. A result is freed with its key. It is for reading an
 * object that never changes, such as a resource, and so holds across audits too. For the steps of a pass, use
 * `incremental`. Callers share the result, so they must not change it.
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
