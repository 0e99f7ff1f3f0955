import { areSameKeys, expiryMsOf, keysOf, pairIdOf, type Profile } from "./profile.ts";

interface StoredSet {
  profile: Profile;
  /** When newer keys came, by the wall clock, as it must outlast a restart. It moves with each step of that clock. */
  supersededMs?: number;
}

export interface KeySet extends StoredSet {
  /** `pairIdOf` its profile. */
  readonly pairId: number;
}

/** One gateway's keys, as the state directory keeps them. The hub has only the newest. */
export interface StoredKeys {
  /** Whose they are. Keys of a gateway that has become another are of no use. */
  owner: string;
  /** Newest first. */
  sets: StoredSet[];
  /** The place in `sets` of the keys that each port runs with. */
  ports: Record<string, number>;
  /** The place in `sets` of the keys that last worked, which counts even if the ports have changed since. */
  working?: number;
  /** Of the Secret as it was last seen. */
  revocationId?: string;
  /** When the gateway went from the inputs, by the same clock as `supersededMs`. */
  removedMs?: number;
}

/** The working set, the newest, and one that the peer may have got between them. More only if more have worked. */
const mostSets = 3;
/** Less than this between the wall clock and the steady one is the time that it takes to read both. */
const leastStepMs = 1000;
/** Of their whole time, what old keys get if it ran out while nobody watched: the clock may be what is wrong. */
const graceShare = 1 / 24;

/** Whether the stored keys are others, from a later Secret than this one. */
export function isOutdated(profile: Profile, stored: Pick<StoredKeys, "sets"> | undefined): boolean {
  const newest = stored?.sets[0]?.profile;
  return newest !== undefined && profile.validFromMs < newest.validFromMs && !areSameKeys(profile, newest);
}

/** How a standby's Secret falls short of the active gateway's keys. The dates of two types cannot be compared. */
export function differenceOfKeys(
  profile: Profile,
  stored: Pick<StoredKeys, "sets"> | undefined,
): "of another type" | "older" | undefined {
  if ((stored?.sets[0]?.profile.type ?? profile.type) !== profile.type) return "of another type";
  return isOutdated(profile, stored) ? "older" : undefined;
}

function newSet(profile: Profile): KeySet {
  return { profile: keysOf(profile), pairId: pairIdOf(profile) };
}

/** The key sets of one gateway, and which of them each path runs with. */
export class Keyring {
  /** Set while the gateway is gone from the inputs. */
  removedMs: number | undefined;
  /** A Secret that has no effect until it changes. The ring is from the site's other gateway, which had a later one. */
  outdated: Profile | undefined;
  private sets: [KeySet, ...KeySet[]];
  private byPort: Map<number, KeySet>;
  /** What each port last worked with. This is what is stored, so that trying keys in an outage writes nothing. */
  private readonly proven = new Map<number, KeySet>();
  private working: KeySet | undefined;
  private revocationId: string | undefined;
  /** How far the wall clock is ahead of the steady one. */
  private clockOffsetMs: number | undefined;
  private isWatched = false;

  constructor(
    readonly owner: string,
    profile: Profile,
    stored?: StoredKeys,
    private readonly steadyMs: () => number = () => performance.now(),
  ) {
    const { sets = [], ports = {}, working, revocationId, removedMs } = stored ?? {};
    const [newest = newSet(profile), ...older] = sets.map((set) => ({ ...set, pairId: pairIdOf(set.profile) }));
    this.sets = [newest, ...older];
    this.byPort = new Map(Object.entries(ports).map(([port, place]) => [Number(port), this.sets[place] ?? newest]));
    for (const [port, set] of this.byPort) this.proven.set(port, set);
    this.working = working === undefined ? undefined : this.sets[working];
    this.revocationId = revocationId;
    this.removedMs = removedMs;
  }

  get newest(): KeySet {
    return this.sets[0];
  }

  get older(): KeySet[] {
    return this.sets.slice(1);
  }

  /** When the first of the older sets was superseded. Undefined if there is none. */
  get oldSinceMs(): number | undefined {
    return this.sets.length > 1 ? Math.min(...this.older.map(({ supersededMs = 0 }) => supersededMs)) : undefined;
  }

  get stored(): StoredKeys {
    const ports = [...this.byPort].map(
      ([port, set]) => [port, Math.max(0, this.sets.indexOf(this.proven.get(port) ?? set))] as const,
    );
    return {
      owner: this.owner,
      sets: this.sets.map(({ profile, supersededMs }) => ({ profile, supersededMs })),
      ports: Object.fromEntries(ports),
      working: this.working && this.sets.indexOf(this.working),
      revocationId: this.revocationId,
      removedMs: this.removedMs,
    };
  }

  /** Changes whenever `stored` does, and is far shorter. */
  get digest(): string {
    const sets = this.sets.map(({ pairId, profile, supersededMs }) => [pairId, expiryMsOf(profile), supersededMs]);
    return JSON.stringify({ ...this.stored, sets });
  }

  hasAsNewest(profile: Profile): boolean {
    return areSameKeys(this.newest.profile, profile);
  }

  /**
   * Takes in the Secret's keys. Running paths keep theirs, and a new port starts with the newest.
   * A revocation mark that the last Secret did not have ends all other keys.
   */
  follow(profile: Profile, ports: readonly number[], wallMs: number): void {
    this.followClock(wallMs);
    if (!this.outdated || !areSameKeys(this.outdated, profile)) this.takeSecret(profile, wallMs);
    this.byPort = new Map(ports.map((port) => [port, this.setOf(port)]));
    for (const port of this.proven.keys()) if (!ports.includes(port)) this.proven.delete(port);
    for (const port of ports) if (!this.proven.has(port)) this.proven.set(port, this.setOf(port));
    // In an outage the ports try every set in turn, so what they run with now does not tell which one the peer has.
    const needed = [this.working, ...this.proven.values()];
    const spare = this.older.findLast((set) => !needed.includes(set));
    if (this.sets.length > mostSets) this.drop((set) => set === spare);
  }

  setOf(port: number): KeySet {
    return this.byPort.get(port) ?? this.newest;
  }

  /** The port works with the keys that it has. */
  prove(port: number): void {
    this.working = this.setOf(port);
    this.proven.set(port, this.working);
  }

  /** Whether the port was opened with the newest keys, or has worked with them. */
  belongsToNewest(port: number): boolean {
    return this.proven.get(port) === this.newest;
  }

  use(port: number, set: KeySet): void {
    this.byPort.set(port, set);
  }

  /** The set to try when this one does not work. */
  after(set: KeySet): KeySet {
    return this.sets.at(this.sets.indexOf(set) - 1) ?? this.newest;
  }

  /** Forgets the sets that have been old for `keepMs`, if given. No step of the wall clock shortens or lengthens it. */
  expire(wallMs: number, keepMs: number = Infinity): void {
    this.followClock(wallMs);
    const isDue = ({ supersededMs = 0 }: KeySet): boolean => wallMs - supersededMs >= keepMs;
    for (const set of this.isWatched ? [] : this.older) {
      const graceMs = Math.round(keepMs * graceShare);
      set.supersededMs = isDue(set) ? wallMs - keepMs + graceMs : Math.min(wallMs, set.supersededMs ?? 0);
    }
    if (this.removedMs !== undefined) this.removedMs = Math.min(wallMs, this.removedMs);
    this.isWatched = true;
    this.drop(isDue);
  }

  /** Forgets older sets. The paths that ran with one get the newest. */
  drop(isDue: (set: KeySet) => boolean): void {
    this.sets = [this.newest, ...this.older.filter((set) => !isDue(set))];
    for (const [port, set] of this.byPort) if (!this.sets.includes(set)) this.use(port, this.newest);
    for (const [port, set] of this.proven) if (!this.sets.includes(set)) this.proven.set(port, this.newest);
    if (this.working && !this.sets.includes(this.working)) this.working = undefined;
  }

  private takeSecret(profile: Profile, wallMs: number): void {
    this.outdated = undefined;
    if (!this.hasAsNewest(profile)) {
      this.newest.supersededMs = wallMs;
      const newest = this.sets.find((set) => areSameKeys(set.profile, profile)) ?? newSet(profile);
      newest.supersededMs = undefined;
      this.sets = [newest, ...this.sets.filter((set) => set !== newest)];
    }
    if (profile.revocationId !== undefined && profile.revocationId !== this.revocationId) this.drop(() => true);
    this.revocationId = profile.revocationId;
  }

  private followClock(wallMs: number): void {
    const offsetMs = Math.round(wallMs - this.steadyMs());
    const stepMs = offsetMs - (this.clockOffsetMs ??= offsetMs);
    if (Math.abs(stepMs) < leastStepMs) return;
    this.clockOffsetMs = offsetMs;
    for (const set of this.older) set.supersededMs = (set.supersededMs ?? 0) + stepMs;
    if (this.removedMs !== undefined) this.removedMs += stepMs;
  }
}
