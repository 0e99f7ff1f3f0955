import { contains, type Prefix } from "../../native/net/address.ts";
import { forgetChosenConnections } from "../../native/netlink/conntrack.ts";
import type { Site } from "../site/site.ts";
import { transitZone } from "../slices/plan-refusals.ts";

/** Returns each map of a shared LAN, under a key that changes with it. */
function mapsOf({ slices }: Site): Map<string, { zone: number; ranges: Prefix[] }> {
  return new Map(
    slices.flatMap((slice) =>
      (slice.topology?.shares ?? []).map(({ subnet, as }) => {
        const zone = transitZone(slice);
        return [`${zone} ${subnet} ${as}`, { zone, ranges: [subnet, as] }] as const;
      }),
    ),
  );
}

/**
 * Flushes the connections of each shared LAN whose map has come, gone or changed. The kernel chooses NAT at a
 * connection's first packet, so a flow that keeps sending would keep its old address.
 */
export async function flushRemappedFlows(before: Site | undefined, now: Site): Promise<void> {
  if (!before) return;
  const [old, current] = [mapsOf(before), mapsOf(now)];
  const changed = [...old, ...current].flatMap(([key, map]) => (old.has(key) && current.has(key) ? [] : map));
  if (changed.length === 0) return;
  await forgetChosenConnections({ value: 0, mask: 0 }, (connection) =>
    changed.some(
      ({ zone, ranges }) =>
        connection.zone === zone &&
        ranges.some((range) => contains(range, connection.source()) || contains(range, connection.destination())),
    ),
  );
}
