import { runWrites } from "../../native/converge/comparison.ts";
import { SetElements } from "../../native/converge/set-elements.ts";
import type { Site } from "../site/site.ts";
import { usesOf } from "../slices/path-uses.ts";
import { assignmentElements, assignmentsMap } from "../slices/plan-classes.ts";
import type { PathDecision } from "../slices/steering.ts";

const map = assignmentsMap.toString();

/** Waits for a write that has begun, and returns its failures. It must be called before the next write. */
export type PendingWrite = () => Promise<string[]>;

/**
 * Keeps the map that gives each bucket of flows its path. It writes over netlink, so balanced flows leave a dead path as
 * fast as a route does. A write's first transaction is in the kernel when the call returns. So a class has left a path
 * before that path's rule moves it to a metered WAN.
 */
export class AssignmentWriter {
  private readonly elements = new SetElements();
  /** The keys of the paths that have elements. */
  private readonly owners = new Set<string>();

  /** Takes the decisions for all paths, and also compares with the kernel. */
  writeAll(site: Site, decisions: readonly PathDecision[]): PendingWrite {
    const { claim, slices } = site;
    // A new path may have the number, and so the keys, of one that has gone.
    for (const owner of this.owners) this.elements.want(owner, new Map());
    this.owners.clear();
    const maps = slices.some((slice) => usesOf(slice).length > 0) ? [map] : [];
    const changes = this.write(site, decisions, maps);
    return async () => {
      // These fail if the map has been made anew, which the survey finds.
      await changes;
      return runWrites([
        async () => {
          await this.elements.survey(claim.nftTable, maps);
          await this.elements.write(claim.nftTable, new Set(maps));
        },
      ]);
    };
  }

  /** Takes the decisions for some paths. After a failure, `writeAll` must come next. */
  writeChanges(site: Site, decisions: readonly PathDecision[]): PendingWrite {
    const changes = this.write(site, decisions, [map]);
    return () => changes;
  }

  close(): void {
    this.elements.close();
  }

  private write({ claim }: Site, decisions: readonly PathDecision[], maps: readonly string[]): Promise<string[]> {
    for (const { path, assignments } of decisions) {
      if (assignments.length === 0) continue;
      this.owners.add(path.key);
      this.elements.want(path.key, new Map([[map, assignmentElements(path, assignments)]]));
    }
    return runWrites([() => this.elements.write(claim.nftTable, new Set(maps))]);
  }
}
