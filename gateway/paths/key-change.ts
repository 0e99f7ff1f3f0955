// When each path of a gateway takes its new keys.
import { pairIdOf, type KeySet, type Keyring } from "../credentials/keyring.ts";
import type { Role } from "../credentials/profile.ts";

export interface KeyedPath {
  port: number;
  isUp: boolean;
  /** A handshake is under way, or has just ended. */
  isRising: boolean;
  /** The peer says that it runs the path with keys that are not its newest. */
  isOldAtPeer: boolean;
}

export interface KeyContext {
  role: Role;
  /** In order of their ids. */
  paths: readonly KeyedPath[];
  /** The newest keys of a peer that tells. */
  peerPairId: number | undefined;
}

/** The two differ, or both ends would change in step and never meet. A server that is told need not wait longer. */
const tryMs: Record<Role, number> = { Client: 6000, Server: 20_000 };
const firstTryMs = 3000;
/** Keys that both ends have and that did not work, as a clock that is wrong could cause. */
const retryMs = 10 * 60_000;
/** Both ends must have run a path with them for this long, before its staying down speaks against them. */
const fairTrialMs = 3000;
/** A gateway that has had only one path up for this long changes keys as one with a single port does. */
const aloneMs = 5 * 60_000;
/** Old keys go once the new have carried the traffic alone for this long, though a path has never come up with them. */
const unneededMs = 24 * 3_600_000;

interface Trial {
  /** Of the path's last change of keys, or its going down, whichever is later. */
  sinceMs: number;
  hasChanged: boolean;
  /** When the peer first and last said that it too runs the path with the newest keys. */
  together?: { sinceMs: number; untilMs: number };
}

export class KeyChange {
  private readonly trials = new Map<number, Trial>();
  private redundantMs: number | undefined;
  private failed: { set: KeySet; untilMs: number } | undefined;
  /** How long only the newest keys have worked. An outage of all paths does not count. */
  private readonly newOnly: { forMs: number; atMs?: number } = { forMs: 0 };

  constructor(readonly ring: Keyring) {}

  /** Changes the keys of paths that are down, which costs nothing, and drops old keys that nothing needs. */
  review(nowMs: number, context: KeyContext): void {
    const { ring } = this;
    const { paths, peerPairId } = context;
    if (this.redundantMs === undefined || paths.filter(({ isUp }) => isUp).length > 1) this.redundantMs = nowMs;
    const working = paths.filter(({ isUp }) => isUp);
    for (const { port } of working) ring.prove(port);
    this.timeNewKeys(nowMs, working);
    if (ring.older.length === 0) return this.trials.clear();
    if (this.newOnly.forMs >= unneededMs) return ring.drop(() => true);
    for (const path of paths) {
      if (path.isUp) this.trials.delete(path.port);
      else this.reviewDown(path, nowMs, context);
    }
    // Another kind of peer changes keys for each tunnel apart, so one that is down may still need the old.
    const isProven = peerPairId === undefined ? paths.every(({ isUp }) => isUp) : paths.some(({ isUp }) => isUp);
    if (!isProven || paths.some(({ port }) => ring.setOf(port) !== ring.newest)) return;
    ring.drop(() => true);
  }

  /** The working path that is next to take the new keys: the last that has old ones. */
  due(nowMs: number, context: KeyContext): number | undefined {
    const { ring } = this;
    const path = context.paths.findLast(({ port, isUp }) => isUp && ring.setOf(port) !== ring.newest);
    // Until the new keys work on another path, the one that carries the traffic keeps the old.
    const isSafe = this.isAlone(nowMs, context) || context.paths.some((other) => other !== path && other.isUp);
    const hasFailed = this.failed?.set === ring.newest && nowMs < this.failed.untilMs;
    return path && isSafe && !hasFailed && this.isAgreed(path.port, context) ? path.port : undefined;
  }

  change(port: number, nowMs: number, set: KeySet = this.ring.newest): void {
    this.ring.use(port, set);
    this.trials.set(port, { sinceMs: nowMs, hasChanged: true });
  }

  private timeNewKeys(nowMs: number, working: readonly KeyedPath[]): void {
    const { ring, newOnly } = this;
    if (ring.older.length === 0 || working.some(({ port }) => ring.setOf(port) !== ring.newest)) newOnly.forMs = 0;
    else if (working.length > 0) newOnly.forMs += nowMs - (newOnly.atMs ?? nowMs);
    newOnly.atMs = nowMs;
  }

  private isAlone(nowMs: number, { paths }: KeyContext): boolean {
    return paths.length === 1 || nowMs - (this.redundantMs ?? nowMs) > aloneMs;
  }

  /** Whether the peer is known to accept the newest keys. A renewed certificate of the same CA needs nothing of it. */
  private isAgreed(port: number, { peerPairId }: KeyContext): boolean {
    const { ring } = this;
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
    const isAgreed = this.isAgreed(port, context);
    const isOldAtPeer = isTold && path.isOldAtPeer;
    if (isTold && !isOldAtPeer) trial.together = { sinceMs: trial.together?.sinceMs ?? nowMs, untilMs: nowMs };
    // The peer ends its side of the tunnel as it changes, so this is how the later end follows. Any other fall is no
    // reason to change: the new keys may be ones that have failed.
    const isFollowing = (isTold && !isOldAtPeer) || this.isAlone(nowMs, context);
    if (held !== ring.newest && isAgreed && !trial.hasChanged && isFollowing) return this.change(port, nowMs);

    // In an outage of all paths, the last tries other keys first, and the others wait for the link to come back.
    const isScout = paths.length > 1 && path === paths.at(-1) && !trial.hasChanged;
    const waitMs = isScout ? firstTryMs : tryMs[isOldAtPeer ? "Client" : role];
    if (nowMs - trial.sinceMs < waitMs || path.isRising) return;
    // A port that was opened for the new keys waits for its client, however long that takes to start.
    if (role === "Server" && working && held === ring.newest && ring.belongsToNewest(port) && !isTold) return;
    const next = isTold ? ring.setOf(working.port) : ring.after(held);
    if (next === held) return;
    const { sinceMs = 0, untilMs = 0 } = trial.together ?? {};
    const wasTried = !isTold || untilMs - sinceMs >= fairTrialMs;
    if (held === ring.newest && peerPairId === pairIdOf(held.profile) && wasTried)
      this.failed = { set: held, untilMs: nowMs + retryMs };
    this.change(port, nowMs, next);
  }
}
