/**
 * Computes once for each object, and forgets with it. Every pass asks the same of every resource, and an unchanged
 * resource is the same object. Callers share the result, so none may change it.
 */
export function remembered<Key extends object, Value>(compute: (key: Key) => Value): (key: Key) => Value {
  const known = new WeakMap<Key, Value>();
  return (key) => {
    const held = known.get(key);
    if (held !== undefined || known.has(key)) return held as Value;
    const value = compute(key);
    known.set(key, value);
    return value;
  };
}
