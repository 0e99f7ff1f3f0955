import type { PlannedChange } from "./drain.ts";
import type { GatewayContext } from "./gateway-context.ts";
import { KeyChange, type KeyContext } from "./key-change.ts";
import { othersUp, type TrackedPath } from "./tracked-path.ts";

/** Carries out for a gateway's paths what `KeyChange` decides. */
export class GatewayKeys {
  private readonly change: KeyChange;

  constructor(private readonly gateway: GatewayContext) {
    this.change = new KeyChange(gateway.ring);
  }

  /** Restarts each path that the ring has given other keys. Its old session must not count as proof that they work. */
  restartChanged(nowMs: number): void {
    for (const path of this.gateway.paths) {
      const keys = this.gateway.ring.setOf(path.path.port);
      if (path.keys && path.keys !== keys) path.restart(nowMs);
      path.keys = keys;
    }
  }

  /** Tries other keys on the paths that are down, and drops old keys that nothing needs. */
  review(nowMs: number): void {
    this.change.review(nowMs, this.context(nowMs));
    this.restartChanged(nowMs);
  }

  /** The change that gives the newest keys to a working path, if one is due. */
  plannedChange(nowMs: number): PlannedChange | undefined {
    const { paths } = this.gateway;
    const port = this.change.due(nowMs, this.context(nowMs));
    const path = paths.find((one) => one.path.port === port);
    return path && { path, needsDrain: othersUp(paths, path).length > 0, apply: () => this.giveNewest(path, nowMs) };
  }

  private giveNewest({ path }: TrackedPath, nowMs: number): void {
    this.change.change(path.port, nowMs);
  }

  private context(nowMs: number): KeyContext {
    const { paths, peer } = this.gateway;
    return {
      role: paths[0]?.path.pairing.role ?? "Client",
      paths: paths.map((path) => ({
        port: path.path.port,
        isUp: path.isUp,
        isComingUp: path.isComingUp(nowMs),
        isOldAtPeer: path.atPeer?.oldKeys === true,
      })),
      peerPairId: peer.report(nowMs)?.pairId,
    };
  }
}
