import type { LinkHealth } from "../model.ts";
import { Link, type LinkSources, type WatchedLink } from "./link.ts";
import type { Tracking } from "./options.ts";
import type { Demand } from "./record.ts";

const reviewIntervalMs = 500;

function unprobedHealth(usable: boolean, online: boolean): LinkHealth {
  return { usable, online, isHeld: false, everAnswered: false, faultBy: () => undefined, staysPoorBy: () => false };
}

/** How a link that has not been probed yet is taken. */
export function presumedHealth(usable: boolean, { initialState, targets }: Tracking): LinkHealth {
  return unprobedHealth(usable, usable && (initialState === "online" || targets.length === 0));
}

/** Keeps watch on each WAN. */
export class Monitor {
  private links = new Map<string, Link>();
  private reviews: NodeJS.Timeout | undefined;

  /** `onVerdict` is called from a tracker's own turn, and must not call `watch` before it returns. The links in `failing` start offline. */
  constructor(
    private readonly sources: LinkSources,
    private readonly onVerdict: () => void,
    private failing: readonly string[] = [],
  ) {}

  /** `failing` are links that another gateway watches and finds offline. They count as that here, and would start so. */
  watch(watched: readonly WatchedLink[], failing: readonly string[] = []): void {
    const former = this.links;
    this.links = new Map(watched.map((one) => [one.key, this.linkFor(one, former.get(one.key))]));
    for (const [key, link] of former) if (!this.links.has(key)) link.stop();
    this.failing = failing;
    if ([...this.links.values()].some(({ needsReview }) => needsReview))
      this.reviews ??= setInterval(() => this.review(), reviewIntervalMs);
    else {
      clearInterval(this.reviews);
      this.reviews = undefined;
    }
  }

  setDemand(key: string, demand: Demand): void {
    this.links.get(key)?.setDemand(demand);
  }

  health(key: string): LinkHealth | undefined {
    return this.links.get(key)?.health ?? (this.failing.includes(key) ? unprobedHealth(true, false) : undefined);
  }

  details(key: string): Link | undefined {
    return this.links.get(key);
  }

  private linkFor(watched: WatchedLink, former: Link | undefined): Link {
    former?.follow(watched);
    // A link that is there from the start is trusted until probes say otherwise.
    const startsOnline = presumedHealth(true, watched.tracking).online && !this.failing.includes(watched.key);
    return former ?? new Link(watched, startsOnline, this.sources, this.onVerdict);
  }

  private review(): void {
    for (const link of this.links.values()) if (link.needsReview) link.review(performance.now());
  }
}
