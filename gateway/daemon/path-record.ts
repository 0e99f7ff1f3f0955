import type { DeviceName } from "../../native/net/device-name.ts";
import { hasFastClass } from "../site/plan-shared-queues.ts";
import type { Findings } from "../site/plan.ts";
import type { Path } from "../slices/model.ts";
import type { PathDecision } from "../slices/steering.ts";

/**
 * Remembers what queues are planned from: the WAN that each path with a fast class was last up on, as its tunnel is shaped
 * to that WAN's rate, and which paths have carried copies, as those count against the slice's ceiling.
 */
export class PathRecord {
  private readonly wans = new Map<string, DeviceName | undefined>();
  private readonly copying = new Set<string>();

  /** `onMove` is called when a pass must plan the queues anew. */
  constructor(private readonly onMove: () => void) {}

  get value(): Pick<Findings, "placed" | "copying"> {
    return { placed: this.wans, copying: [...this.copying] };
  }

  /** Takes the decisions for some paths. */
  update(decisions: readonly PathDecision[]): void {
    const moved = decisions.filter(
      ({ path, isUp, uplink }) => isUp && hasFastClass(path) && uplink?.wan?.device !== this.wans.get(path.key),
    );
    for (const { path, uplink } of moved) this.wans.set(path.key, uplink?.wan?.device);
    const copying = decisions.filter(({ path, hasCopied }) => hasCopied && !this.copying.has(path.key));
    for (const { path } of copying) this.copying.add(path.key);
    if (moved.length + copying.length > 0) this.onMove();
  }

  /** Forgets all other paths. */
  keep(paths: readonly Path[]): void {
    const keys = new Set(paths.map(({ key }) => key));
    for (const key of this.wans.keys()) if (!keys.has(key)) this.wans.delete(key);
    for (const key of this.copying) if (!keys.has(key)) this.copying.delete(key);
  }
}
