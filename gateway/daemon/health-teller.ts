import { isDeepStrictEqual } from "node:util";
import type { PeerChannel } from "../peers/channel.ts";
import { healthTopic, type HealthRecord, type ToldWan } from "../peers/health-topic.ts";
import { siteKey } from "../peers/site-topic.ts";
import { toldProblems, toldWans } from "../status/own-health.ts";
import type { Status } from "../status/types.ts";
import type { SiteState } from "./site-state.ts";

/** Keeps each slice's record of this site's health up to date on the peer channel. */
export class HealthTeller {
  private wans: ToldWan[] | undefined;

  constructor(private readonly channel: Pick<PeerChannel, "tell" | "hurry">) {}

  /** `status` must have been built from `state.shown`. A record that has not changed costs the peers nothing. */
  tell(status: Status, { shown: site, network, inputs }: Pick<SiteState, "shown" | "network" | "inputs">): void {
    const wans = toldWans(site.multiWan.wans, status.wans, network);
    const haveWansChanged = !isDeepStrictEqual(wans, this.wans);
    this.wans = wans;
    for (const slice of site.slices) {
      const isTold = !site.untoldSlices.includes(slice.name);
      const record: HealthRecord = isTold
        ? { wans, problems: toldProblems(status.problems, slice, site, inputs.settings.origin) }
        : { declined: true };
      this.channel.tell(slice.name, healthTopic, siteKey, record);
      // In a slice of many peers the usual pause is seconds. A problem can wait that long, and a WAN cannot.
      if (isTold && haveWansChanged) this.channel.hurry(slice.name);
    }
  }
}
