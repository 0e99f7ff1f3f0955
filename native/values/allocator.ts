/** For each pool, the number of each key. */
export type Allocations = Record<string, Record<string, number>>;

/**
 * Hands out the numbers from which marks, tables, zones, class ids, device names and link-local pairs follow.
 * One allocator serves one plan. A key keeps the number that it had in the plan before.
 */
export class Allocator {
  readonly allocations: Allocations = {};

  constructor(private readonly previous: Readonly<Allocations>) {}

  /** Numbers from 1 to `size` for all of a pool's keys. The caller has refused inputs with more keys than that. */
  assign(pool: string, size: number, keys: readonly string[]): (key: string) => number {
    const before = new Map(Object.entries(this.previous[pool] ?? {}).filter(([, number]) => number <= size));
    const numbers = new Map<string, number>();
    const taken = new Set<number>();
    for (const key of keys) {
      const number = before.get(key);
      if (number === undefined || taken.has(number)) continue;
      numbers.set(key, number);
      taken.add(number);
    }
    // A number that has just been given up comes last: packets and processes that carry it may still be about.
    const released = new Set(before.values());
    const free = Array.from({ length: size }, (_, index) => index + 1).filter((number) => !taken.has(number));
    const queue = [...free.filter((number) => !released.has(number)), ...free.filter((number) => released.has(number))];
    for (const key of keys) {
      const number = numbers.get(key) ?? queue.shift();
      if (number === undefined) throw new RangeError(`more than ${size} keys in the pool ${pool}`);
      numbers.set(key, number);
    }
    this.allocations[pool] = Object.fromEntries(numbers);
    return (key) => {
      const number = numbers.get(key);
      if (number === undefined) throw new RangeError(`${key} is not in the pool ${pool}`);
      return number;
    };
  }
}
