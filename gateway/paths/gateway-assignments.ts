import { bucketCount, plainUse, usesOf, type Assignment, type PathUse } from "../slices/path-uses.ts";
import { assignBuckets, balanceMembers, balanceWeights, type BalancePath } from "./balance.ts";
import { isDrainedAtEitherEnd, meteringOf, type GatewayContext } from "./gateway-context.ts";
import { placeOfCost } from "./report.ts";
import { selectPath, type SelectablePath } from "./selection.ts";
import type { TrackedPath } from "./tracked-path.ts";

/** Why a gateway whose paths are all good cannot spread flows over them. */
export type BalanceObstacle = "kernel" | "noHash" | "stockPeer" | "onePath" | "sameWans" | "ownMetrics" | "peerMetrics";

export type Candidate = SelectablePath & { path: TrackedPath };

/**
 * Decides which of a gateway's paths each kind of its traffic takes. The route leads into one of them, and nftables moves
 * the packets that belong on another.
 */
export class GatewayAssignments {
  /** The path that the gateway's route leads into. Undefined if it has none that any of its traffic may take. */
  routed: TrackedPath | undefined;
  /** Empty if the route serves all the traffic. */
  assignments: Assignment[] = [];
  /** The paths that `assignments` names. */
  assigned: TrackedPath[] = [];
  /** Set only if some of the traffic is to be balanced. */
  obstacle: BalanceObstacle | undefined;
  /** Changes with any of the above. */
  digest = "";
  /** Stands for the paths and weights that `assignments` was made from. */
  private sharesKey = "";
  /** Each bucket's path, or the one that it has had to leave. A path that returns gets its own flows back, and no others. */
  private readonly homes = new Map<PathUse, (number | undefined)[]>();

  constructor(private readonly gateway: GatewayContext) {}

  /** Takes the gateway's paths as the active one was selected from them, and sets each path's `isCarrying`. */
  review(candidates: readonly Candidate[], mtu: number): void {
    const { paths, active, site } = this.gateway;
    const uses = paths[0] ? usesOf(paths[0].path.slice) : [];
    const mayOverspend = uses.some(({ onMetered }) => onMetered === "always");
    this.routed = this.choose(plainUse, candidates) ?? (mayOverspend ? active : undefined);
    const usable = site.canRedirect ? candidates : candidates.filter(({ path }) => path === this.routed);
    const shares = uses.map((use) => ({ use, weights: this.weightsFor(use, usable, mtu) }));
    const key = shares.map(({ use, weights }) => `${use.number} ${[...weights].join()}`).join(";");
    if (key !== this.sharesKey) this.assignments = shares.map(({ use, weights }) => this.assign(use, weights));
    this.sharesKey = key;
    this.assigned = paths.filter(({ path }) => shares.some(({ weights }) => weights.has(path.number)));
    // Traffic that has no other path stays on one that is leaving, but must not hold up its drain.
    for (const { path, standing } of candidates) {
      const isUsed = path === this.routed || this.assigned.includes(path);
      path.isCarrying = path === active || (isUsed && standing !== "leaving");
    }
    this.obstacle = uses.some(({ isBalanced }) => isBalanced) ? this.findObstacle(candidates) : undefined;
    this.digest = `${this.routed?.path.port ?? ""} ${key} ${this.obstacle ?? ""}`;
  }

  private assign(use: PathUse, weights: ReadonlyMap<number, number>): Assignment {
    const former = this.assignments.find((assignment) => assignment.use === use)?.buckets ?? [];
    const homes = this.homes.get(use) ?? [];
    const buckets = assignBuckets([homes, former], weights, use.isBalanced ? bucketCount : 1);
    const away = this.gateway.paths.flatMap(({ path }) => (weights.has(path.number) ? [] : path.number));
    const homeOf = (number: number | undefined, bucket: number): number | undefined =>
      away.find((absent) => absent === homes[bucket]) ?? number;
    this.homes.set(use, buckets.map(homeOf));
    return { use, buckets };
  }

  private admits({ onMetered }: PathUse, path: TrackedPath): boolean {
    const { isMetered, isOverBudget } = meteringOf(this.gateway, path);
    if (onMetered !== "never") return onMetered === "always" || !isOverBudget;
    // A slicegate says whether a path is metered only while it does not report it down.
    return !isMetered && !isOverBudget && (path.isUp || this.gateway.peer.kind !== "slicegate");
  }

  /** The one path for this use: the active one if it may, and else the best that is up. */
  private choose(use: PathUse, candidates: readonly Candidate[]): TrackedPath | undefined {
    const { active } = this.gateway;
    if (active && this.admits(use, active) && candidates.some(({ path }) => path === active)) return active;
    return selectPath(candidates.filter(({ path }) => path.isUp && this.admits(use, path)))?.path;
  }

  /** By path number. Empty if the traffic is refused. */
  private weightsFor(use: PathUse, candidates: readonly Candidate[], mtu: number): Map<number, number> {
    const isFit = ({ path, standing }: Candidate): boolean =>
      standing === "good" &&
      !path.isAvoidedAtEitherEnd &&
      !isDrainedAtEitherEnd(this.gateway, path) &&
      path.mtu >= mtu &&
      // A path past its budget is only the last resort, even of a class that may use it.
      !meteringOf(this.gateway, path).isOverBudget &&
      this.admits(use, path);
    const isSpread = use.isBalanced && this.gateway.site.canHash && this.gateway.peer.kind === "slicegate";
    const members = isSpread ? balanceMembers(candidates.filter(isFit).map(({ path }) => this.endsOf(path))) : [];
    if (members.length > 1) {
      const weights = balanceWeights(members);
      return new Map(members.map(({ number }, index) => [number, weights[index] ?? 1]));
    }
    const single = this.choose(use, candidates);
    return new Map(single ? [[single.path.number, 1]] : []);
  }

  /** A peer that does not balance tells only its order of preference, which then stands. */
  private endsOf(tracked: TrackedPath): BalancePath & { number: number } {
    const { path, atPeer, placement } = tracked;
    const uplink = tracked.uplink(this.gateway.site.uplinks);
    const { weight = 1, uploadKbps: rateKbps } = uplink?.wan ?? {};
    return {
      number: path.number,
      own: { wan: uplink?.number ?? 0, tier: uplink?.tier ?? 0, weight, rateKbps },
      peer: atPeer?.end ?? {
        wan: placement.place?.address ?? path.port,
        tier: placeOfCost(atPeer?.cost ?? 0),
        weight: 1,
      },
    };
  }

  private findObstacle(candidates: readonly Candidate[]): BalanceObstacle | undefined {
    const { site, peer } = this.gateway;
    if (site.canRedirect === false) return "kernel";
    if (!site.canHash) return "noHash";
    if (peer.kind === "stock") return "stockPeer";
    if (candidates.length === 1) return "onePath";
    if (!peer.kind || candidates.some(({ standing }) => standing !== "good")) return undefined;
    if (candidates.some(({ path }) => isDrainedAtEitherEnd(this.gateway, path))) return undefined;
    const ends = candidates.map(({ path }) => this.endsOf(path));
    if (balanceMembers(ends).length > 1) return undefined;
    if (ends.some(({ own }) => own.tier !== ends[0]?.own.tier)) return "ownMetrics";
    return ends.some(({ peer }) => peer.tier !== ends[0]?.peer.tier) ? "peerMetrics" : "sameWans";
  }
}
