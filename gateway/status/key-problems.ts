import { problem, type Problem } from "../../native/errors/problem.ts";
import { revocationAnnotation } from "../credentials/revocation.ts";
import type { GatewayState } from "../paths/state.ts";
import type { KeyOptions } from "../settings/paths.ts";
import type { Site } from "../site/site.ts";
import type { Gateway } from "../slices/model.ts";

/** With no deadline set, old keys that are still needed after this long are an error. */
const overdueMs = 86_400_000;

/** When the first of a gateway's old keys go or, with no deadline set, become an error. */
export function oldKeysEndMs(
  oldSinceMs: number | undefined,
  { keepOldMs = overdueMs }: KeyOptions,
): number | undefined {
  return oldSinceMs === undefined ? undefined : oldSinceMs + keepOldMs;
}

/** The problem, if any, of a gateway that has kept old keys since `oldSinceMs`. */
export function oldKeysProblems(
  { subject, peer = "the peer" }: Pick<Gateway, "subject" | "peer">,
  oldSinceMs: number | undefined,
  { keepOldMs }: KeyOptions,
  nowMs: number,
): Problem[] {
  if (oldSinceMs === undefined) return [];
  const ageMs = nowMs - oldSinceMs;
  if (keepOldMs !== undefined) {
    if (ageMs < Math.min(keepOldMs / 2, overdueMs)) return [];
    const message =
      `The new keys do not work on every path yet, and the old ones go at ${new Date(oldSinceMs + keepOldMs).toISOString()}. ` +
      `Give ${peer} its new Secret, or raise keys.keepOldHours.`;
    return [problem("old-keys-expiring", subject, message)];
  }
  const isOverdue = ageMs >= overdueMs;
  const message =
    `The new keys do not work on every path ${isOverdue ? "after more than a day" : "yet"}, so the old ones stay valid. ` +
    `Give ${peer} its new Secret. To end the old keys now, use pair --renew SITE --revoke, or annotate this gateway's ` +
    `Secret with ${revocationAnnotation}=TIME.`;
  return [{ ...problem("old-keys-in-use", subject, message), severity: isOverdue ? "error" : "warning" }];
}

export function keyProblems(site: Site, states: ReadonlyMap<string, GatewayState>, nowMs: number): Problem[] {
  return site.gateways.flatMap((gateway) =>
    oldKeysProblems(gateway, states.get(gateway.key)?.oldKeysSinceMs, site.keyOptions, nowMs),
  );
}
