import { ElementSocket, type Elements, type Packed, type SetChange } from "../nftables/elements.ts";

/** What one owner wants, by the set's name. */
export type OwnedElements = ReadonlyMap<string, Elements>;

/** A transaction's events must fit the buffer of the socket that watches for other programs' changes. */
const elementsPerTransaction = 400;

/**
 * Keeps the elements of some sets as their owners want them. Only the keys that an owner has changed are looked at, so
 * one change costs the same however many elements there are. No two owners may want one key at a time.
 */
export class SetElements {
  private readonly socket = new ElementSocket();
  /** By set. */
  private readonly wanted = new Map<string, Map<Packed, Packed>>();
  /** The keys that each owner has. */
  private readonly owned = new Map<string, [set: string, keys: Packed[]][]>();
  /** Of each key that may differ, what the kernel holds: undefined if it lacks the key. In order of change. */
  private differing = new Map<string, Map<Packed, Packed | undefined>>();

  /** Replaces what an owner wants. Returns, by set, the values that it had and has no more. */
  want(owner: string, elements: OwnedElements): Map<string, Set<Packed>> {
    const dropped = new Map<string, Set<Packed>>();
    for (const [set, keys] of this.owned.get(owner) ?? []) {
      const next = elements.get(set);
      const kept = new Set(next?.values());
      const values = new Set(keys.flatMap((key) => this.wanted.get(set)?.get(key) ?? []));
      dropped.set(set, new Set([...values].filter((value) => !kept.has(value))));
      for (const key of keys) if (!next?.has(key)) this.put(set, key, undefined);
    }
    for (const [set, next] of elements) for (const [key, value] of next) this.put(set, key, value);
    const owned = [...elements].map(([set, next]): [string, Packed[]] => [set, [...next.keys()]]);
    if (owned.length > 0) this.owned.set(owner, owned);
    else this.owned.delete(owner);
    return dropped;
  }

  /** Lists the sets, so that the next `write` repairs them. Throws a KernelError if one is missing. */
  async survey(table: string, sets: readonly string[]): Promise<void> {
    for (const set of sets) {
      const held = await this.socket.list(table, set);
      const wanted = this.wanted.get(set) ?? new Map<Packed, Packed>();
      const differing = new Map<Packed, Packed | undefined>();
      for (const [key, value] of held) if (wanted.get(key) !== value) differing.set(key, value);
      for (const key of wanted.keys()) if (!held.has(key)) differing.set(key, undefined);
      this.differing.set(set, differing);
    }
  }

  /**
   * Writes what differs in these sets, and forgets the differences of all others. Throws a KernelError if the kernel
   * refuses, after which `survey` must come first. Do not call `want` until it has ended.
   */
  async write(table: string, sets: ReadonlySet<string>): Promise<void> {
    const { differing } = this;
    this.differing = new Map();
    let changes: SetChange[] = [];
    let count = 0;
    for (const [set, keys] of [...differing].filter(([name]) => sets.has(name))) {
      for (const [key, held] of keys) {
        const value = this.wanted.get(set)?.get(key);
        if (value === held) continue;
        if (changes.at(-1)?.set !== set) changes.push({ set, removed: [], added: [] });
        if (held !== undefined) changes.at(-1)?.removed.push(key);
        if (value !== undefined) changes.at(-1)?.added.push([key, value]);
        if (++count % elementsPerTransaction > 0) continue;
        await this.socket.write(table, changes);
        changes = [];
      }
    }
    if (changes.length > 0) await this.socket.write(table, changes);
  }

  close(): void {
    this.socket.close();
  }

  private put(set: string, key: Packed, value: Packed | undefined): void {
    const wanted = this.wanted.get(set) ?? new Map<Packed, Packed>();
    const former = wanted.get(key);
    if (former === value) return;
    const differing = this.differing.get(set) ?? new Map<Packed, Packed | undefined>();
    if (!differing.has(key)) differing.set(key, former);
    this.differing.set(set, differing);
    if (value === undefined) wanted.delete(key);
    else wanted.set(key, value);
    if (wanted.size > 0) this.wanted.set(set, wanted);
    else this.wanted.delete(set);
  }
}
