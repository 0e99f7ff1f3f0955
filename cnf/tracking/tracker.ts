import type { Tracking } from "./options.ts";
import type { Prober } from "./probes.ts";
import type { LinkRecord } from "./record.ts";
import type { Target } from "./targets.ts";

export interface TrackerParts {
  prober: Prober;
  targets: readonly Target[];
  tracking: Tracking;
  record: LinkRecord;
}

/** Runs rounds of probes on one link, and enters them in its record. */
export interface Tracker {
  /** Cuts the present pause short, for a standby link that is needed. */
  hurry(): void;
  stop(): void;
}
