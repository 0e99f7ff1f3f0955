import { hashedChoice } from "../slices/numbers.ts";
import { isWithin, type Range } from "./ranges.ts";

/** The numbers that may be handed out. A later range is used only when the earlier ones are full. */
export interface Pool {
  ranges: readonly Range[];
  isTaken(value: number): boolean;
}

/** KubeSlice's DNS lets a client keep an address for a minute, so no other service may get it sooner. */
const quarantineMs = 90_000;
/** A key that returns within this time gets its old number, unless another has needed it. */
const memoryMs = 15 * 60_000;

interface Lease {
  key: string;
  value: number;
  /** Absent while it is in use. */
  releasedMs?: number;
}

/**
 * Hands out slice addresses, or the pod's ports, one owner at a time. A key keeps its number, and a new key's first
 * choice is a hash of it, so that a daemon that has lost its state mostly chooses as before.
 */
export class Leases {
  /** Grows when `stored` may have changed. */
  revision = 0;
  private readonly byKey = new Map<string, Lease>();
  private readonly byValue = new Map<number, Lease>();
  private readonly owned = new Map<string, Lease[]>();

  /** The numbers of an earlier run count as just released, so they wait for their keys. */
  constructor(stored: Readonly<Record<string, number>>, nowMs: number) {
    for (const [key, value] of Object.entries(stored)) this.add({ key, value, releasedMs: nowMs });
  }

  /** Returns what to give the next run, and forgets the keys that have long been gone. */
  stored(nowMs: number): Record<string, number> {
    for (const lease of this.byKey.values()) if (nowMs - (lease.releasedMs ?? nowMs) > memoryMs) this.remove(lease);
    return Object.fromEntries([...this.byKey].map(([key, { value }]) => [key, value]));
  }

  /** Returns a number for each of the owner's names that can have one, and releases the owner's others. */
  hold(owner: string, names: readonly string[], pool: Pool, nowMs: number): Map<string, number> {
    for (const lease of this.owned.get(owner) ?? []) lease.releasedMs = nowMs;
    const held = new Map<string, Lease>();
    let isFull = false;
    for (const name of names) {
      const key = `${owner} ${name}`;
      const kept = this.byKey.get(key);
      const isValid = kept !== undefined && isWithin(pool.ranges, kept.value) && !pool.isTaken(kept.value);
      if (kept && !isValid) this.remove(kept);
      const lease = isValid ? kept : isFull ? undefined : this.lease(key, pool, nowMs);
      if (lease) held.set(name, Object.assign(lease, { releasedMs: undefined }));
      else isFull = true;
    }
    if (held.size > 0) this.owned.set(owner, [...held.values()]);
    else this.owned.delete(owner);
    return new Map([...held].map(([name, { value }]) => [name, value]));
  }

  private lease(key: string, pool: Pool, nowMs: number): Lease | undefined {
    for (const [first, last] of pool.ranges) {
      const size = last - first + 1;
      const start = hashedChoice(key, size) - 1;
      for (let step = 0; step < size; step++) {
        const value = first + ((start + step) % size);
        const former = this.byValue.get(value);
        if ((former && nowMs - (former.releasedMs ?? nowMs) < quarantineMs) || pool.isTaken(value)) continue;
        if (former) this.remove(former);
        return this.add({ key, value });
      }
    }
    return undefined;
  }

  private add(lease: Lease): Lease {
    const rival = this.byValue.get(lease.value);
    if (rival) this.remove(rival);
    this.byKey.set(lease.key, lease);
    this.byValue.set(lease.value, lease);
    this.revision++;
    return lease;
  }

  private remove({ key, value }: Lease): void {
    this.byKey.delete(key);
    this.byValue.delete(value);
    this.revision++;
  }
}
