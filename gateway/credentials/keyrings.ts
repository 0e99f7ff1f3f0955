import { isOutdated, Keyring, type StoredKeys } from "./keyring.ts";
import type { Profile } from "./profile.ts";

/** How long the keys of a removed gateway are kept, and for how many such gateways: those that were removed last. */
export const removedKeys = { keepMs: 7 * 86_400_000, mostGateways: 256 } as const;

/** The keyrings of a site's gateways, by gateway key: those that run, those that cannot for now, and removed ones. */
export class Keyrings {
  private readonly rings = new Map<string, Keyring>();

  /** The gateways whose keys are from the site's other gateway, and have not been opened here yet. */
  private readonly adopted: Set<string>;

  /** `steadyMs` is the monotonic clock, by which steps of the wall clock are noticed. */
  constructor(
    stored: ReadonlyMap<string, StoredKeys>,
    private readonly steadyMs?: () => number,
    isAdopted: boolean = false,
  ) {
    this.adopted = new Set(isAdopted ? stored.keys() : []);
    for (const [key, keys] of stored)
      if (keys.sets[0]) this.rings.set(key, new Keyring(keys.owner, keys.sets[0].profile, keys, steadyMs));
  }

  get stored(): Map<string, StoredKeys> {
    return new Map([...this.rings].map(([key, ring]) => [key, ring.stored]));
  }

  /** Changes whenever `stored` does, and is far shorter. */
  get digest(): string {
    return [...this.rings].map(([key, ring]) => `${key} ${ring.digest}`).join();
  }

  /** The ring for a gateway that runs. One that was removed gets its former keys back only with the same Secret. */
  open(key: string, owner: string, profile: Profile): Keyring {
    const held = this.rings.get(key);
    const isOwn = held?.owner === owner && (held.removedMs === undefined || held.hasAsNewest(profile));
    const ring = isOwn ? held : new Keyring(owner, profile, undefined, this.steadyMs);
    if (this.adopted.delete(key) && isOutdated(profile, ring.stored)) ring.outdated = profile;
    ring.removedMs = undefined;
    this.rings.set(key, ring);
    return ring;
  }

  /** Notes which gateways have gone from the inputs, and forgets all keys whose time is up. */
  expire(gatewayKeys: ReadonlySet<string>, wallMs: number, keepOldMs: number | undefined): void {
    const removed: { key: string; sinceMs: number }[] = [];
    for (const [key, ring] of this.rings) {
      ring.expire(wallMs, keepOldMs);
      if (!gatewayKeys.has(key)) ring.removedMs ??= wallMs;
      if (ring.removedMs !== undefined) removed.push({ key, sinceMs: ring.removedMs });
    }
    removed.sort((one, other) => other.sinceMs - one.sinceMs);
    for (const [place, { key, sinceMs }] of removed.entries())
      if (place >= removedKeys.mostGateways || wallMs - sinceMs >= removedKeys.keepMs) this.rings.delete(key);
  }
}
