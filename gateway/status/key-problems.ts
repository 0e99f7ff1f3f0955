import { problem, type Problem } from "../../native/values/problem.ts";
import type { Pilots } from "../paths/pilots.ts";
import type { Site } from "../site/site.ts";
import { oldKeysEndMs } from "./gateways.ts";

/** Old keys that are still needed when half their time is up. Until then, a change of keys is no problem. */
export function keyProblems(site: Site, pilots: Pilots, nowMs: number): Problem[] {
  return site.gateways.flatMap(({ key, subject, peer = "the peer" }) => {
    const pilot = pilots.of(key);
    const endMs = pilot && oldKeysEndMs(pilot, site);
    if (endMs === undefined || endMs - nowMs > site.keyOptions.keepOldMs / 2) return [];
    const message =
      `The new keys do not work on every path yet, and the old ones go at ${new Date(endMs).toISOString()}. ` +
      `Give ${peer} its new Secret, or raise keys.keepOldHours.`;
    return problem("old-keys-expiring", subject, message);
  });
}
