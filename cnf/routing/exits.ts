import { distinct } from "../../native/collections/diff.ts";
import type { DeviceName } from "../../native/net/device-name.ts";
import type { RoutingIntent } from "../intent.ts";
import { allowanceOf } from "../metering/budget.ts";
import type { ExitPeer, Wan } from "../model.ts";
import { completeTracking } from "../tracking/options.ts";

/** Returns a stand-in WAN for each peer that is a policy's member. Its gateway's paths are probed in its place. */
export function exitsIn({ policies }: RoutingIntent): (Wan & { peer: ExitPeer })[] {
  const members = policies
    .flatMap((policy) => policy.members)
    .flatMap(({ name, peer }) => (peer ? { name, peer } : []));
  return distinct(members, ({ name }) => name).map(({ name, peer }) => ({
    name,
    peer,
    // The name has a slash, so no real device can have it.
    device: name as DeviceName,
    family: 4,
    enabled: true,
    unlisted: false,
    metered: false,
    allowance: allowanceOf({}),
    learned: false,
    direct: true,
    routedPrefixes: [],
    metric: 1,
    weight: 1,
    tracking: completeTracking({ pace: "steady", targets: [] }),
  }));
}
