import type { EchoBinding } from "../../native/sockets/echo.ts";
import { KernelError } from "../../native/values/failure.ts";
import type { LinkHealth, Tracking } from "../model.ts";
import { Score } from "./score.ts";
import { Tracker } from "./tracker.ts";

/** A WAN or a path. */
export interface WatchedLink {
  key: string;
  usable: boolean;
  binding: EchoBinding;
  /** A socket stays bound to the old device when one is made again under its name. */
  deviceIndex?: number;
  tracking: Tracking;
}

interface Entry {
  link: WatchedLink;
  score: Score;
  tracker?: Tracker;
}

/** Keeps a tracker on each usable link. A link's verdict outlives edits of its settings. */
export class Monitor {
  private entries = new Map<string, Entry>();

  /** `onVerdict` is called from a tracker's own turn, and must not call `watch` before it returns. */
  constructor(private readonly onVerdict: () => void) {}

  watch(links: readonly WatchedLink[]): void {
    const former = this.entries;
    this.entries = new Map(links.map((link) => [link.key, this.entryFor(link, former.get(link.key))]));
    for (const [key, entry] of former) if (this.entries.get(key) !== entry) entry.tracker?.stop();
  }

  health(key: string): LinkHealth & { rttMs?: number } {
    const entry = this.entries.get(key);
    const online = entry?.score.online ?? false;
    return {
      usable: entry?.link.usable ?? false,
      online,
      rttMs: online ? entry?.tracker?.roundTrip.smoothedMs : undefined,
    };
  }

  private entryFor(link: WatchedLink, former: Entry | undefined): Entry {
    if (former?.tracker && JSON.stringify(former.link) === JSON.stringify(link)) return former;
    // A link that is there from the start is trusted until probes say otherwise; one that returns must earn it.
    const score = former?.score ?? new Score(true);
    if (!link.usable || link.tracking.targets.length === 0) {
      score.set(link.usable);
      return { link, score };
    }
    try {
      return { link, score, tracker: new Tracker(link.binding, link.tracking, score, this.onVerdict) };
    } catch (error) {
      // The device went since it was listed, and the event that says so is on its way.
      if (!(error instanceof KernelError)) throw error;
      return { link, score };
    }
  }
}
