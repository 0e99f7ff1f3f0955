// What a gateway knows of the site at its other end, from the peer channel and from that site's probes.
import type { GatewayState } from "../paths/state.ts";
import type { HealthRecord, ToldWan } from "../peers/health-topic.ts";
import type { SiteRecord } from "../peers/site-topic.ts";
import { describeToldWan } from "./site-list.ts";
import type { PeerSite } from "./types.ts";

export interface Heard {
  site: SiteRecord | undefined;
  health: HealthRecord | undefined;
  /** Since when the two may be out of date. Undefined while they are not. */
  behindSinceMs: number | undefined;
}

type PeerState = Pick<GatewayState, "peerKind" | "peerHeardMs" | "peerHasChannel" | "peerWan">;

/**
 * The WAN that carries the gateway's traffic. Probes give only its place, as one record serves all of a slice's peers.
 * While no path is up, or that WAN is offline, it is the WAN of the site's new connections.
 */
function wanInUse(wans: readonly ToldWan[], probed: PeerState["peerWan"]): ToldWan | undefined {
  const merit = ({ state, metered, active }: ToldWan): number =>
    4 * Number(state === "online") + 2 * Number(metered === probed?.isMetered) + Number(active);
  const [carrying] = wans
    .filter(({ place }) => probed && place === probed.place)
    .sort((one, other) => merit(other) - merit(one));
  if (carrying?.state === "online") return carrying;
  const [active] = wans.filter((wan) => wan.active).sort(({ place: one = 255 }, { place: other = 255 }) => one - other);
  return active ?? carrying;
}

/** Whether the site is on a backup for a cause at its end, or on the way to it. A fault here does not count. */
function isOnBackup(inUse: ToldWan | undefined, wans: readonly ToldWan[], probed: PeerState["peerWan"]): boolean {
  if (!inUse?.backup) return false;
  const better = wans.filter(({ place }) => place !== undefined && place < (inUse.place ?? Infinity));
  return probed?.isUnexplained === true || !better.some((wan) => describeToldWan(wan) === "online");
}

function whyUntold({ site }: Heard, { peerKind, peerHasChannel }: PeerState): PeerSite["report"] {
  if (peerKind === "stock") return "upstream";
  const isOlder = peerKind === "slicegate" && (site ? !site.hasHealth : !peerHasChannel);
  return isOlder ? "older" : "none";
}

/** `nowMs` is by `performance.now()`. */
export function peerSiteStatus(heard: Heard, state: PeerState, nowMs: number): PeerSite {
  const { health, behindSinceMs = nowMs } = heard;
  const { peerHeardMs = nowMs, peerWan } = state;
  if (!health) {
    const report = whyUntold(heard, state);
    // Every release's probes say this much.
    const probed = report === "older" ? peerWan : undefined;
    return { report, wans: [], problems: [], onBackup: probed?.isUnexplained, metered: probed?.isMetered };
  }
  const ageMs = Math.max(0, Math.round(nowMs - Math.min(peerHeardMs, behindSinceMs)));
  if ("declined" in health) return { report: "declined", ageMs, wans: [], problems: [] };
  const inUse = wanInUse(health.wans, peerWan);
  return {
    report: "told",
    ageMs,
    wans: health.wans.map(({ name, state, reason, active, metered, backup, drained, overBudget }) => ({
      name,
      state,
      reason,
      active,
      metered,
      backup,
      drained,
      overBudget,
    })),
    activeWan: inUse?.name,
    onBackup: isOnBackup(inUse, health.wans, peerWan),
    metered: inUse?.metered ?? false,
    problems: health.problems,
  };
}
