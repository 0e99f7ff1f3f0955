// When each path of a gateway takes its new keys.
import { pairIdOf, type KeySet, type Keyring } from "../credentials/keyring.ts";
import type { Role } from "../credentials/profile.ts";

export interface KeyedPath {
  port: number;
  isUp: boolean;
}

export interface KeyContext {
  role: Role;
  /** In order of their ids. */
  paths: readonly KeyedPath[];
  /** The newest keys of a peer that tells. */
  peerPairId: number | undefined;
}

/** The two differ, or both ends would change in step and never meet. */
const tryMs: Record<Role, number> = { Client: 6000, Server: 20_000 };
const firstTryMs = 3000;
/** Keys that both ends have and that did not work, as a clock that is wrong could cause. */
const retryMs = 10 * 60_000;

interface Trial {
  /** Of the path's last change of keys, or its going down, whichever is later. */
  sinceMs: number;
  hasChanged: boolean;
}

export class KeyChange {
  private readonly trials = new Map<number, Trial>();
  private readonly workedWithOlder = new Set<number>();
  private failed: { set: KeySet; untilMs: number } | undefined;

  constructor(readonly ring: Keyring) {}

  /** Changes the keys of paths that are down, which costs nothing, and drops old keys that nothing needs. */
  review(nowMs: number, context: KeyContext): void {
    const { ring } = this;
    const { paths, peerPairId } = context;
    if (ring.older.length === 0) return;
    for (const path of paths) {
      if (!path.isUp) this.reviewDown(path, nowMs, context);
      else this.trials.delete(path.port);
      if (path.isUp && ring.setOf(path.port) !== ring.newest) this.workedWithOlder.add(path.port);
    }
    // Another kind of peer changes keys for each tunnel apart, so one that is down may still need the old.
    const isProven = peerPairId === undefined ? paths.every(({ isUp }) => isUp) : paths.some(({ isUp }) => isUp);
    if (!isProven || paths.some(({ port }) => ring.setOf(port) !== ring.newest)) return;
    ring.drop(() => true);
    this.trials.clear();
    this.workedWithOlder.clear();
  }

  /** The working path that is next to take the new keys: the last that has old ones. */
  due(nowMs: number, context: KeyContext): number | undefined {
    const { ring } = this;
    const path = context.paths.findLast(({ port }) => ring.setOf(port) !== ring.newest);
    // Until the new keys work on another path, the one that carries the traffic keeps the old.
    const isSafe = context.paths.length === 1 || context.paths.some((other) => other !== path && other.isUp);
    return path?.isUp && isSafe && this.isAgreed(path.port, nowMs, context) ? path.port : undefined;
  }

  change(port: number, nowMs: number, set: KeySet = this.ring.newest): void {
    this.ring.use(port, set);
    this.trials.set(port, { sinceMs: nowMs, hasChanged: true });
  }

  /** Whether the peer is known to accept the newest keys. A renewed certificate of the same CA needs nothing of it. */
  private isAgreed(port: number, nowMs: number, { peerPairId }: KeyContext): boolean {
    const { ring, failed } = this;
    if (failed?.set === ring.newest && nowMs < failed.untilMs) return false;
    return [peerPairId, pairIdOf(ring.setOf(port).profile)].includes(pairIdOf(ring.newest.profile));
  }

  private reviewDown(path: KeyedPath, nowMs: number, context: KeyContext): void {
    const { ring } = this;
    const { role, paths, peerPairId } = context;
    const [{ port }, held] = [path, ring.setOf(path.port)];
    const trial = this.trials.get(port) ?? { sinceMs: nowMs, hasChanged: false };
    this.trials.set(port, trial);
    const working = paths.find(({ isUp }) => isUp);
    const isTold = peerPairId !== undefined && working !== undefined;
    const isAgreed = this.isAgreed(port, nowMs, context);
    // The peer ends its side of the tunnel as it changes, so this is how the later end follows.
    if (held !== ring.newest && isAgreed && !trial.hasChanged && (isTold || paths.length === 1))
      return this.change(port, nowMs);

    // In an outage of all paths, the last tries other keys first, and the others wait for the link to come back.
    const waitMs = path === paths.at(-1) && !trial.hasChanged ? firstTryMs : tryMs[role];
    if (nowMs - trial.sinceMs < waitMs) return;
    // A port that was opened for the new keys waits for its client, however long that takes to start.
    if (role === "Server" && working && held === ring.newest && !this.workedWithOlder.has(port) && !isTold) return;
    const next = isTold ? ring.setOf(working.port) : ring.after(held);
    if (next === held) return;
    if (held === ring.newest && isAgreed) this.failed = { set: held, untilMs: nowMs + retryMs };
    this.change(port, nowMs, next);
  }
}
