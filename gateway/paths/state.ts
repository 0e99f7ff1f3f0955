// The plain values that this folder gives out. Each is a copy: it does not change afterwards, and changes nothing.
import type { ProbeCounts } from "../../cnf/tracking/probe-tally.ts";
import type { Quality } from "../../cnf/tracking/quality.ts";
import type { Address } from "../../native/net/address.ts";
import type { Path } from "../slices/model.ts";
import type { Assignment } from "../slices/path-uses.ts";
import type { Offers } from "../slices/topology/model.ts";
import { isDrainedAtEitherEnd, meteringOf } from "./gateway-context.ts";
import type { BalanceObstacle } from "./gateway-assignments.ts";
import type { GatewayPaths } from "./gateway-paths.ts";
import type { PeerKind } from "./peer.ts";
import type { PeerWan } from "./peer-wan.ts";
import type { Standing } from "./report.ts";
import { standbyOrder } from "./standby.ts";
import type { TrackedPath } from "./tracked-path.ts";
import type { Underlay } from "./underlay.ts";
import type { Uplink } from "./uplinks.ts";

export interface PathState {
  path: Path;
  /** It works, as far as either end knows. */
  isUp: boolean;
  /** It answers our probes. It is still down if the peer says so. */
  isAnswering: boolean;
  /** It carries its gateway's traffic, or some of it. */
  isActive: boolean;
  /** The peer says that it sends traffic on it. */
  isActiveAtPeer: boolean;
  /** The worse of the two ends' standings. */
  standing: Standing;
  /** What this end finds wrong with it, in words. */
  defect: string | undefined;
  /** One of the ends finds another path much better. */
  isAvoided: boolean;
  /** Its WAN at either end is metered. */
  isMetered: boolean;
  /** Its WAN at either end has used up its `monthlyMegabytes`. */
  isOverBudget: boolean;
  /** Its WAN at either end is drained. */
  isDrained: boolean;
  /** The WAN that it is on. A client's path that is down tries one after another, so there this is its home. */
  uplink: Uplink | undefined;
  /** The server's address that a client dials. */
  address: Address | undefined;
  /** These three are known only while it is up. */
  roundTripMs: number | undefined;
  recentRoundTripMs: number | undefined;
  quality: Quality | undefined;
  /** Since it last connected or moved. Losses that the slice's own load explains are left out. */
  probes: ProbeCounts;
  /** It carries enough to fill a queue. */
  isHeavy: boolean;
  /** As measured. */
  mtu: number | undefined;
  hasNewestKeys: boolean;
}

export interface GatewayState {
  paths: PathState[];
  /** Of the newest keys. */
  pairId: number;
  peerKind: PeerKind | undefined;
  peerOffers: Offers;
  /** When a report of the peer was last heard, and whether that announced a peer channel. */
  peerHeardMs: number | undefined;
  peerHasChannel: boolean;
  peerWan: PeerWan | undefined;
  /** Which end has two daemons with one Secret, if either has. */
  duplicate: "peer" | "local" | undefined;
  /** The underlays that traffic is kept off, and why. */
  avoided: { underlay: Underlay; reason: string }[];
  /** The number of the path that the route leads into, and where the traffic goes that the route does not serve. */
  routed: number | undefined;
  assignments: readonly Assignment[];
  balanceObstacle: BalanceObstacle | undefined;
  /** The numbers of the paths that may carry copies and repairs, best first. */
  standbys: number[];
  failovers: number;
  mtu: number;
  /** When the first of its old key sets was superseded, by the wall clock. Undefined if it has only the newest. */
  oldKeysSinceMs: number | undefined;
}

/** A path that is up, as evidence that its WAN works. */
export interface UpPath {
  path: Path;
  uplink: Uplink | undefined;
  address: Address | undefined;
  upSinceMs: number;
  /** When anything last arrived on it. */
  heardMs: number;
  /** What we send on it reaches the peer. */
  isReachingPeer: boolean;
  /** Another path of its gateway is down. */
  isGatewayDegraded: boolean;
}

export function pathState(gateway: GatewayPaths, tracked: TrackedPath, nowMs: number): PathState {
  const { ring, placement, site } = gateway;
  const { path, isUp, watch } = tracked;
  const isSearching = path.pairing.role === "Client" && !isUp;
  return {
    path,
    isUp,
    isAnswering: watch.isUp,
    isActive: tracked.isCarrying,
    isActiveAtPeer: tracked.atPeer?.active === true,
    standing: tracked.standing(nowMs),
    defect: tracked.defect?.reason,
    isAvoided: tracked.isAvoidedAtEitherEnd,
    ...meteringOf(gateway, tracked),
    isDrained: isDrainedAtEitherEnd(gateway, tracked),
    uplink: isSearching ? placement.homeUplink(tracked) : tracked.uplink(site.uplinks),
    address: tracked.placement.place?.address,
    roundTripMs: isUp ? watch.liveness.roundTrip.smoothedMs : undefined,
    recentRoundTripMs: isUp ? watch.liveness.roundTrip.recent.valueMs : undefined,
    probes: watch.quality.counts,
    isHeavy: watch.isHeavy,
    quality: isUp ? watch.quality.figures : undefined,
    mtu: watch.mtu.found,
    hasNewestKeys: ring.setOf(path.port) === ring.newest,
  };
}

function peerWan({ paths, peer, site, peerWanWatch }: GatewayPaths, nowMs: number): PeerWan | undefined {
  const carrying = paths.flatMap((tracked) => {
    const atPeer = tracked.isUp && tracked.isCarrying ? peer.lastReportOn(tracked.path.port) : undefined;
    return atPeer ? { atPeer, ownPlace: tracked.uplink(site.uplinks)?.cost ?? 0 } : [];
  });
  const isReturning = paths.some((tracked) => tracked.standing(nowMs) === "returning");
  return peerWanWatch.review(carrying, site.uplinks, isReturning, nowMs);
}

export function gatewayState(gateway: GatewayPaths, nowMs: number): GatewayState {
  const { paths, peer, placement, failovers, mtu, ring } = gateway;
  const poor = (placement.avoided ?? []).map(({ underlay, defect }) => ({ underlay, reason: defect.reason }));
  const stalled = paths.flatMap(({ stallCheck, path }) =>
    stallCheck.stalled.map((underlay) => ({ underlay, reason: `packets of ${path.mtu} bytes stall its TCP tunnel` })),
  );
  return {
    paths: paths.map((tracked) => pathState(gateway, tracked, nowMs)),
    pairId: ring.newest.pairId,
    peerKind: peer.kind,
    peerOffers: peer.offers,
    peerHeardMs: peer.heardMs,
    peerHasChannel: peer.lastReport?.extension !== undefined,
    peerWan: peerWan(gateway, nowMs),
    duplicate: peer.duplicate(nowMs),
    avoided: [...poor, ...stalled],
    routed: gateway.traffic.routed?.path.number,
    assignments: gateway.traffic.assignments,
    balanceObstacle: gateway.traffic.obstacle,
    standbys: standbyOrder(gateway, nowMs).map(({ path }) => path.number),
    failovers,
    mtu,
    oldKeysSinceMs: ring.oldSinceMs,
  };
}

export function upPaths({ paths, site }: GatewayPaths, nowMs: number): UpPath[] {
  const up = paths.filter(({ isUp }) => isUp);
  return up.map((tracked) => {
    const { path, watch, atPeer, placement } = tracked;
    return {
      path,
      uplink: tracked.uplink(site.uplinks),
      address: placement.place?.address,
      upSinceMs: watch.liveness.upSinceMs ?? nowMs,
      heardMs: watch.liveness.heardMs,
      // Behind a full queue the answers are late. A peer that reports on the path would say so if nothing reached it.
      isReachingPeer: !watch.isAnswerOverdue(nowMs) || (atPeer !== undefined && watch.isBusy(nowMs)),
      isGatewayDegraded: up.length < paths.length,
    };
  });
}
