// What steering has written, by fragment: the WANs, and each gateway.
import type { Routing, Steering } from "../../native/converge/state.ts";
import type { Network } from "../../native/net/network.ts";
import type { Site } from "../site/site.ts";
import type { NumberedSlice, Path } from "../slices/model.ts";
import { planPathRules, planSliceRoutes, type PathDecision } from "../slices/steering.ts";

/** The plans of some fragments. What differs between the two must be written, and nothing else. */
export interface SteeringChange {
  before: Routing;
  after: Steering;
}

const untouched: Steering = { routes: [], rules: [], policies: [], lateRoutes: [] };

function isRelay({ allowed }: Path): boolean {
  return allowed.relayed.length > 0;
}

/**
 * The steering of one site on one network. `whole` is for a comparison with the kernel. After that has been written,
 * `change` gives the difference that new decisions make, at a cost that does not depend on the other gateways.
 */
export class SteeringPlan {
  /** By path key. */
  private readonly decisions: Map<string, PathDecision>;
  private readonly relays = new Map<NumberedSlice, Path[]>();

  /** `wans` is the fragment that follows the WANs' health. */
  constructor(
    readonly site: Site,
    readonly network: Network,
    private wans: Steering,
    decisions: readonly PathDecision[],
  ) {
    this.decisions = new Map(decisions.map((decision) => [decision.path.key, decision]));
    for (const path of site.paths.filter(isRelay))
      this.relays.set(path.slice, [...(this.relays.get(path.slice) ?? []), path]);
  }

  get whole(): Steering {
    return this.planFor(this.site.paths, this.wans);
  }

  /** Takes in the decisions for all paths of some gateways, and the WANs' fragment if that has been planned anew. */
  change(decisions: readonly PathDecision[], wans?: Steering): SteeringChange {
    const paths = this.affectedBy(decisions.map(({ path }) => path));
    const before = this.planFor(paths, wans ? this.wans : untouched);
    for (const decision of decisions) this.decisions.set(decision.path.key, decision);
    this.wans = wans ?? this.wans;
    return { before, after: this.planFor(paths, wans ?? untouched) };
  }

  /** A gateway's routes depend on its slice's relay, and on no other gateway. So a relay affects its whole slice. */
  private affectedBy(changed: readonly Path[]): Path[] {
    const slices = new Set(changed.filter(isRelay).map(({ slice }) => slice));
    const relayed = slices.size > 0 ? this.site.paths.filter(({ slice }) => slices.has(slice)) : [];
    const relays = changed.flatMap(({ slice }) => this.relays.get(slice) ?? []);
    return [...new Set([...relayed, ...relays, ...changed])];
  }

  private planFor(paths: readonly Path[], wans: Steering): Steering {
    const { claim } = this.site;
    const decisions = paths.flatMap(({ key }) => this.decisions.get(key) ?? []);
    return {
      ...wans,
      rules: [...planPathRules(decisions, claim), ...wans.rules],
      routes: [...planSliceRoutes(decisions, claim, this.network), ...wans.routes],
    };
  }
}
