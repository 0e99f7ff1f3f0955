export interface Difference<Wanted, Held> {
  missing: Wanted[];
  /** Objects with one key on both sides. Their other fields may still differ. */
  matched: [Wanted, Held][];
  extra: Held[];
}

/** Pairs the wanted objects with the held ones by key, and returns the pairs and what is left on each side. */
export function diff<Shared, Wanted extends Shared, Held extends Shared>(
  wanted: readonly Wanted[],
  held: readonly Held[],
  keyOf: (object: Shared) => string,
): Difference<Wanted, Held> {
  const unmatched = new Map(wanted.map((object) => [keyOf(object), object]));
  const matched: [Wanted, Held][] = [];
  const extra: Held[] = [];
  for (const object of held) {
    const key = keyOf(object);
    const partner = unmatched.get(key);
    if (partner === undefined) extra.push(object);
    else matched.push([partner, object]);
    // The kernel can hold two identical rules; the second is extra.
    unmatched.delete(key);
  }
  return { missing: [...unmatched.values()], matched, extra };
}

/** Keeps the first object of each key. */
export function distinct<Item>(items: readonly Item[], keyOf: (item: Item) => unknown = (item) => item): Item[] {
  const seen = new Set<unknown>();
  return items.filter((item) => {
    const key = keyOf(item);
    if (seen.has(key)) return false;
    seen.add(key);
    return true;
  });
}
