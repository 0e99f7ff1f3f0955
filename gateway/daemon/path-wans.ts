import type { DeviceName } from "../../native/net/device-name.ts";
import { hasFastClass, type PathWans } from "../site/plan-shared-queues.ts";
import type { Path } from "../slices/model.ts";
import type { PathDecision } from "../slices/steering.ts";

/** Remembers the WAN that each path with a fast class was last up on, as its tunnel is shaped to that WAN's rate. */
export class PathWanRecord {
  private readonly wans = new Map<string, DeviceName | undefined>();

  /** `onMove` is called when a pass must shape a tunnel anew. */
  constructor(private readonly onMove: () => void) {}

  get value(): PathWans {
    return this.wans;
  }

  /** Takes the decisions for some paths. */
  update(decisions: readonly PathDecision[]): void {
    const moved = decisions.filter(
      ({ path, isUp, uplink }) => isUp && hasFastClass(path) && uplink?.wan?.device !== this.wans.get(path.key),
    );
    for (const { path, uplink } of moved) this.wans.set(path.key, uplink?.wan?.device);
    if (moved.length > 0) this.onMove();
  }

  /** Forgets all other paths. */
  keep(paths: readonly Path[]): void {
    const keys = new Set(paths.map(({ key }) => key));
    for (const key of this.wans.keys()) if (!keys.has(key)) this.wans.delete(key);
  }
}
