import type { Binding } from "../../native/sockets/binding.ts";
import { KernelError } from "../../native/values/failure.ts";
import type { LinkHealth } from "../model.ts";
import { Mwan3Tracker } from "./mwan3-tracker.ts";
import type { Thresholds, Tracking } from "./options.ts";
import { openProber, type Prober } from "./probes.ts";
import { LinkRecord } from "./record.ts";
import { SteadyTracker } from "./steady-tracker.ts";
import { Targets, type Target } from "./targets.ts";
import type { Tracker } from "./tracker.ts";

export interface WatchedLink {
  key: string;
  /** Undefined while the link cannot carry anything. */
  binding?: Binding;
  tracking: Tracking;
  /** What policies ask of it. */
  thresholds: Thresholds[];
}

interface Entry {
  link: WatchedLink;
  record: LinkRecord;
  /** The latest tracker's, kept while none runs: a link may return before DNS does. */
  resolved?: readonly Target[];
  running?: { tracker: Tracker; prober: Prober; targets: Targets };
}

export interface LinkDetails {
  record: LinkRecord;
  unresolved: string[];
}

/** How a link that has not been probed yet is taken. */
export function presumedHealth(usable: boolean, { initialState, targets }: Tracking): LinkHealth {
  return {
    usable,
    online: usable && (initialState === "online" || targets.length === 0),
    everAnswered: false,
    faultBy: () => undefined,
  };
}

function halt({ running }: Entry): void {
  running?.tracker.stop();
  running?.targets.stop();
  running?.prober.close?.();
}

/** Keeps a tracker on each usable link. A link's record outlives edits of its settings. */
export class Monitor {
  private entries = new Map<string, Entry>();

  /** `onVerdict` is called from a tracker's own turn, and must not call `watch` before it returns. The links in `failing` start offline. */
  constructor(
    private readonly onVerdict: () => void,
    private failing: readonly string[] = [],
  ) {}

  watch(links: readonly WatchedLink[]): void {
    const former = this.entries;
    this.entries = new Map(links.map((link) => [link.key, this.entryFor(link, former.get(link.key))]));
    for (const [key, entry] of former) if (!this.entries.has(key)) halt(entry);
    this.failing = [];
  }

  setStandby(key: string, standby: boolean): void {
    const entry = this.entries.get(key);
    if (!entry || entry.record.standby === standby) return;
    entry.record.standby = standby;
    if (!standby) entry.running?.tracker.hurry();
  }

  health(key: string): LinkHealth | undefined {
    const entry = this.entries.get(key);
    if (!entry)
      return this.failing.includes(key)
        ? { usable: true, online: false, everAnswered: false, faultBy: () => undefined }
        : undefined;
    const { link, record } = entry;
    return {
      usable: link.binding !== undefined,
      online: record.score.online && !record.faultBy(link.tracking.quality),
      everAnswered: record.everAnswered,
      faultBy: (thresholds) => record.faultBy(thresholds),
    };
  }

  details(key: string): LinkDetails | undefined {
    const entry = this.entries.get(key);
    return entry && { record: entry.record, unresolved: entry.running?.targets.unresolved ?? [] };
  }

  private entryFor(link: WatchedLink, former: Entry | undefined): Entry {
    const { binding, tracking, thresholds } = link;
    // A link that is there from the start is trusted until probes say otherwise; one that returns must earn it.
    const record =
      former?.record ??
      new LinkRecord(presumedHealth(true, tracking).online && !this.failing.includes(link.key), this.onVerdict);
    record.judgeBy([...thresholds, ...(tracking.quality ? [tracking.quality] : [])]);
    const probing = (one: WatchedLink): string => JSON.stringify([one.binding, one.tracking]);
    if (former?.running && probing(former.link) === probing(link)) return { ...former, link };
    if (former) halt(former);
    if (!binding || tracking.targets.length === 0) {
      record.score.set(binding !== undefined);
      return { link, record, resolved: former?.resolved };
    }
    try {
      const prober = openProber(binding, tracking);
      const targets = new Targets(tracking.targets, binding.family, former?.resolved);
      const parts = { prober, targets: targets.all, tracking, record };
      const tracker = tracking.pace === "mwan3" ? new Mwan3Tracker(parts) : new SteadyTracker(parts);
      return { link, record, resolved: targets.all, running: { tracker, prober, targets } };
    } catch (error) {
      // The device went since it was listed, and the event that says so is on its way.
      if (!(error instanceof KernelError)) throw error;
      return { link, record, resolved: former?.resolved };
    }
  }
}
