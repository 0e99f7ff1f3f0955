/** For each pool, the number of each key. */
export type Allocations = Record<string, Record<string, number>>;

/**
 * Hands out the numbers from which marks, tables, zones, class ids, device names and link-local pairs follow.
 * One allocator serves one plan. A key keeps the number that it had in the plan before.
 */
export class Allocator {
  readonly allocations: Allocations = {};

  constructor(private readonly previous: Readonly<Allocations>) {}

  /** Returns the numbers that the previous plan gave to `store` for this pool. */
  stored(pool: string): ReadonlyMap<string, number> {
    return new Map(Object.entries(this.previous[pool] ?? {}));
  }

  /** Records numbers that the caller has chosen itself, for the next plan. */
  store(pool: string, numbers: ReadonlyMap<string, number>): void {
    if (numbers.size > 0) this.allocations[pool] = Object.fromEntries(numbers);
  }

  /**
   * Gives each of `keys` a number from 1 to `size`, and returns a function that looks it up. A key keeps its previous
   * number. A new key gets the first free one from `firstChoice` on. Numbers for which `isTaken` is true are skipped.
   *
   * Throws a RangeError if the numbers run out, so the caller must first refuse inputs with too many keys.
   */
  assign(
    pool: string,
    size: number,
    keys: readonly string[],
    {
      firstChoice = () => 1,
      isTaken = () => false,
    }: { firstChoice?: (key: string) => number; isTaken?: (number: number) => boolean } = {},
  ): (key: string) => number {
    const before = new Map(Object.entries(this.previous[pool] ?? {}).filter(([, number]) => number <= size));
    const numbers = new Map<string, number>();
    const taken = new Set<number>();
    const give = (key: string, number: number | undefined): void => {
      if (number === undefined || taken.has(number) || isTaken(number) || numbers.has(key)) return;
      numbers.set(key, number);
      taken.add(number);
    };
    for (const key of keys) give(key, before.get(key));
    // A number that was just released is reused last, because packets and processes may still carry it.
    const released = new Set(before.values());
    for (const key of keys) {
      const start = numbers.has(key) ? 0 : firstChoice(key) - 1;
      for (let step = 0; step < 2 * size && !numbers.has(key); step++) {
        const number = ((start + step) % size) + 1;
        if (step >= size || !released.has(number)) give(key, number);
      }
      if (!numbers.has(key)) throw new RangeError(`more than ${size} keys in the pool ${pool}`);
    }
    this.allocations[pool] = Object.fromEntries(numbers);
    return (key) => {
      const number = numbers.get(key);
      if (number === undefined) throw new RangeError(`${key} is not in the pool ${pool}`);
      return number;
    };
  }
}
