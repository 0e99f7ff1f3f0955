// When each path of a gateway takes its new keys.
import type { KeySet, Keyring } from "../credentials/keyring.ts";
import type { Role } from "../credentials/profile.ts";

export interface KeyedPath {
  port: number;
  isUp: boolean;
  /** A handshake is under way, or has just ended. */
  isComingUp: boolean;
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

/**
 * How long a path that is down tries one set of keys. The two differ, or both ends would change in step and never meet.
 * A server that hears from the client that it is back on old keys takes the client's time.
 */
const tryMs: Record<Role, number> = { Client: 6000, Server: 20_000 };
const firstTryMs = 3000;
/** The wait before keys that both ends have, and that did not work, are tried again. A wrong clock can cause that. */
const retryMs = 10 * 60_000;
/** New keys count as failed only if both ends have run a path with them for this long, and it has stayed down. */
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

/**
 * Moves a gateway to its newest keys without losing its last working path. Working paths change one at a time, once the
 * peer has the keys. A path that is down tries each set in turn.
 */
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

  /** Gives the path other keys, and starts their trial. */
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

  /** The gateway has no second path to change keys behind, and waiting for one is of no use. */
  private isAlone(nowMs: number, { paths }: KeyContext): boolean {
    return paths.length === 1 || nowMs - (this.redundantMs ?? nowMs) > aloneMs;
  }

  /** Whether the peer is known to accept the newest keys. A renewed certificate of the same CA needs nothing of it. */
  private isAgreed(port: number, { peerPairId }: KeyContext): boolean {
    const { ring } = this;
    return [peerPairId, ring.setOf(port).pairId].includes(ring.newest.pairId);
  }

  /**
   * Chooses the keys of a path that is down: the newest, if the peer has just changed to them. Otherwise, after a wait,
   * those of a working path or, with no word from the peer, the next set.
   */
  private reviewDown(path: KeyedPath, nowMs: number, context: KeyContext): void {
    const { ring } = this;
    const { role, paths, peerPairId } = context;
    const { port } = path;
    const held = ring.setOf(port);
    const trial = this.trials.get(port) ?? { sinceMs: nowMs, hasChanged: false };
    this.trials.set(port, trial);
    const working = paths.find(({ isUp }) => isUp);
    const isPeerHeard = peerPairId !== undefined && working !== undefined;
    const isAgreed = this.isAgreed(port, context);
    const isOldAtPeer = isPeerHeard && path.isOldAtPeer;
    if (isPeerHeard && !isOldAtPeer) trial.together = { sinceMs: trial.together?.sinceMs ?? nowMs, untilMs: nowMs };
    // The end that changes first ends the tunnel, and the other end follows here. A path that is down for any other
    // reason keeps its keys, as the new ones may have failed before.
    // A lone path hears nothing of the peer while it is down, so it follows at each fall. One exception: on a slow line
    // the peer reports a new tunnel down for a moment, which is no fall.
    const isFollowing = (isPeerHeard && !isOldAtPeer) || (this.isAlone(nowMs, context) && !path.isComingUp);
    if (held !== ring.newest && isAgreed && !trial.hasChanged && isFollowing) return this.change(port, nowMs);

    // In an outage of all paths, the last tries other keys first, and the others wait for the link to come back.
    const triesFirst = paths.length > 1 && path === paths.at(-1) && !trial.hasChanged;
    const waitMs = triesFirst ? firstTryMs : tryMs[isOldAtPeer ? "Client" : role];
    if (nowMs - trial.sinceMs < waitMs || path.isComingUp) return;
    // A port that was opened for the new keys waits for its client, however long that takes to start.
    if (role === "Server" && working && held === ring.newest && ring.belongsToNewest(port) && !isPeerHeard) return;
    const next = isPeerHeard ? ring.setOf(working.port) : ring.after(held);
    if (next === held) return;
    const { sinceMs = 0, untilMs = 0 } = trial.together ?? {};
    const wasTried = !isPeerHeard || untilMs - sinceMs >= fairTrialMs;
    if (held === ring.newest && peerPairId === held.pairId && wasTried)
      this.failed = { set: held, untilMs: nowMs + retryMs };
    this.change(port, nowMs, next);
  }
}
