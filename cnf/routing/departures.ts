// What must be forgotten once the policies have moved off a WAN, and when.
import { distinct } from "../../native/collections/diff.ts";
import { families } from "../../native/net/address.ts";
import type { Claim, Mark } from "../../native/net/claim.ts";
import type { Nft } from "../../native/nftables/syntax.ts";
import type { MultiWan, NumberedWan, Policy } from "../model.ts";
import { presumedHealth } from "../tracking/monitor.ts";
import { placementMark, wanMark } from "./numbers.ts";
import { stickySetName, wansOf } from "./plan-marks.ts";
import { activeMembers, activeWans, rankWans, type WanHealth } from "./policy.ts";
import { wanKey } from "./wans.ts";

/** Where connections or sticky sources may be: on a WAN, there by a policy with failback, or there by a sticky rule. */
export type Place = { key: string; wan: NumberedWan } & (
  | { kind: "wan"; mark: Mark }
  | { kind: "failback"; mark: Mark; policy: Policy }
  | { kind: "sticky"; set: Nft; policy: Policy }
);

/**
 * `datagrams`: the UDP and ping flows that this site began, which lose nothing by moving. `outbound`: every connection
 * that it began. `all`: those that came in by the WAN too, which cannot move.
 */
const extents = ["datagrams", "outbound", "all"] as const;
export type Extent = (typeof extents)[number];

export interface Departure {
  place: Place;
  extent: Extent;
  /** Nothing more will be flushed there. */
  isFinal: boolean;
}

export interface Situation {
  multiWan: MultiWan;
  claim: Claim;
  health: WanHealth;
}

/** `wansIn` gives the WANs of a policy that count. */
function placesOf(
  { multiWan, claim }: Situation,
  wans: NumberedWan[],
  wansIn: (policy: Policy) => NumberedWan[],
): Place[] {
  const keyOf = ({ value, mask }: Mark): string => `${value}/${mask}`;
  const onWans = distinct(wans).map((wan): Place => {
    const mark = wanMark(claim, wan.number);
    return { kind: "wan", key: keyOf(mark), wan, mark };
  });
  const byFailback = multiWan.policiesInUse.flatMap((policy) =>
    (policy.failbackNumber ? wansIn(policy) : []).map((wan): Place => {
      const mark = placementMark(claim, wan.number, policy.failbackNumber);
      return { kind: "failback", key: keyOf(mark), wan, mark, policy };
    }),
  );
  const bySticky = multiWan.rules.flatMap(({ sticky, target: policy }) =>
    sticky && typeof policy !== "string"
      ? wansIn(policy).map((wan): Place => {
          const set = stickySetName(sticky.number, wan);
          return { kind: "sticky", key: set.toString(), wan, set, policy };
        })
      : [],
  );
  return [...onWans, ...byFailback, ...bySticky];
}

function placesInUse(situation: Situation): Place[] {
  const { multiWan, health } = situation;
  const active = new Map(
    multiWan.policiesInUse.map((policy) => [
      policy,
      families.flatMap((family) => activeMembers(multiWan, policy, family, health)).map(({ wan }) => wan),
    ]),
  );
  // A connection stays on a WAN that still works, unless its policy has failback.
  const ignoringDrains: WanHealth = (wan) => ({ ...health(wan), isDrained: false });
  const ranked = families.flatMap((family) => rankWans(multiWan, family, ignoringDrains));
  const working = [...ranked, ...[...active.values()].flat()];
  return placesOf(situation, working, (policy) => active.get(policy) ?? []);
}

/** Whether one of `others` can take over from the WAN, and has been seen to work for as long as that one asks. */
function hasSuccessor(wan: NumberedWan, others: readonly NumberedWan[], health: WanHealth): boolean {
  return others.some(
    (other) =>
      other !== wan && other.family === wan.family && (health(other).provenForMs ?? -1) >= wan.tracking.flushAfterMs,
  );
}

/** Whether the WAN is out of the policy's use on more than a hint. */
function hasFailedFor(policy: Policy, wan: NumberedWan, health: WanHealth): boolean {
  const { usable, absence } = health(wan);
  return !usable || absence === "confirmed" || health(wan).staysPoorBy(policy.thresholds);
}

function isFitFor(policy: Policy, wan: NumberedWan, health: WanHealth): boolean {
  return health(wan).online && !health(wan).faultBy(policy.thresholds);
}

/** Whether the policy uses this WAN only because of a better one that may just have stalled. */
function isStopgap({ wan, policy }: Place & { policy: Policy }, health: WanHealth): boolean {
  const own = Math.min(...policy.members.filter((member) => member.wan === wan).map(({ metric }) => metric));
  return policy.members.some(
    (member) =>
      member.wan.family === wan.family &&
      member.metric < own &&
      !isFitFor(policy, member.wan, health) &&
      !hasFailedFor(policy, member.wan, health),
  );
}

interface Entry {
  place: Place;
  isInUse: boolean;
  /** Connections came here only because a better WAN stalled, so failback leaves them. */
  isStopgap: boolean;
  /** Since it was left. */
  flushed?: Extent;
}

/** Before this run, connections may have been put wherever they go while every WAN works. */
function presumedEntries(situation: Situation): Map<string, Entry> {
  const health: WanHealth = (wan) => ({ ...presumedHealth(true, wan.tracking), online: true });
  const places = placesInUse({ ...situation, health });
  return new Map(places.map((place) => [place.key, { place, isInUse: true, isStopgap: false }]));
}

/**
 * A place whose WAN is no longer one, or no longer its policy's member. Undefined if nothing is left to flush: the
 * sticky set has gone, or the policy has no failback any more and leaves its connections where they are.
 */
function withoutMember(place: Place, { multiWan }: Situation): Place | undefined {
  if (place.kind === "wan") return { ...place, wan: { ...place.wan, enabled: false } };
  if (place.kind === "sticky") return undefined;
  const policy = multiWan.policiesInUse.find(({ failbackNumber }) => failbackNumber === place.policy.failbackNumber);
  const wan = [...multiWan.wans, ...multiWan.exits].find((one) => wanKey(one) === wanKey(place.wan));
  return policy && wan && { ...place, policy, wan };
}

/** What may be flushed now of a place that has been left, and whether that is the end of it. */
function judge({ place, isStopgap }: Entry, { multiWan, health }: Situation): Partial<Omit<Departure, "place">> {
  const { wan } = place;
  const { usable, online, absence, isOverBudget, isDrained } = health(wan);
  if (isOverBudget) return { extent: "all", isFinal: true };
  if (place.kind === "sticky") {
    const isGone = isFitFor(place.policy, wan, health) || hasFailedFor(place.policy, wan, health);
    return { extent: isGone ? "all" : undefined, isFinal: isGone };
  }
  if (place.kind === "wan") {
    // With nowhere else to go, a connection can only gain by waiting for the carrier.
    const hasElsewhere =
      multiWan.wans.some((other) => other.family === wan.family && health(other).usable) ||
      multiWan.policiesInUse.some(({ lastResort }) => lastResort === "default");
    if (!wan.enabled || (!usable && hasElsewhere)) return { extent: "all", isFinal: true };
    const isProven = absence === "confirmed" && hasSuccessor(wan, activeWans(multiWan, health), health);
    // It is not final, as the carrier may yet go.
    return { extent: isProven ? "outbound" : absence && "datagrams" };
  }
  const { policy } = place;
  const successors = activeMembers(multiWan, policy, wan.family, health).map((member) => member.wan);
  // A WAN's own failure is judged above. A policy with no WAN to move to leaves its connections where they are.
  // So does a drain, which is there to let them end.
  if (!online || isDrained || successors.length === 0) return {};
  const isFit = isFitFor(policy, wan, health);
  if (isFit && isStopgap) return { extent: "datagrams", isFinal: true };
  const isProven = (isFit || hasFailedFor(policy, wan, health)) && hasSuccessor(wan, successors, health);
  return { extent: isProven ? "outbound" : "datagrams", isFinal: isProven };
}

/**
 * Follows the places that are in use, and those that have been left and not yet flushed. New connections move on a
 * hint. Old ones go only when the carrier or the address has, or on lasting evidence while another WAN works.
 */
export class Departures {
  private entries: Map<string, Entry> | undefined;

  /** Whether `due` may have more to give later, though no WAN's verdict changes. */
  get isWaiting(): boolean {
    return [...(this.entries?.values() ?? [])].some(({ isInUse, isStopgap, flushed }) =>
      isInUse ? isStopgap : flushed !== "outbound",
    );
  }

  /** Takes in where the policies now send new connections. */
  follow(situation: Situation): void {
    const { multiWan, health } = situation;
    const former = this.entries ?? presumedEntries(situation);
    const existing = new Map(
      placesOf(situation, [...multiWan.wans, ...multiWan.exits], wansOf).map((place) => [place.key, place]),
    );
    this.entries = new Map();
    for (const [key, entry] of former) {
      const place = existing.get(key) ?? withoutMember(entry.place, situation);
      if (place) this.entries.set(key, { ...entry, place, isInUse: false });
    }
    for (const place of placesInUse(situation)) {
      const mayBeStopgap = former.get(place.key)?.isStopgap ?? true;
      const stopgap = place.kind === "failback" && mayBeStopgap && isStopgap(place, health);
      this.entries.set(place.key, { place, isInUse: true, isStopgap: stopgap });
    }
  }

  /** What to flush now. Each is given again until `done` has been called for it. */
  due(situation: Situation): Departure[] {
    return [...(this.entries?.values() ?? [])].flatMap((entry) => {
      const { place, isInUse, flushed } = entry;
      if (isInUse && entry.isStopgap && place.kind === "failback") entry.isStopgap = isStopgap(place, situation.health);
      const { extent, isFinal = false } = isInUse ? {} : judge(entry, situation);
      if (!extent) return [];
      const isNew = extents.indexOf(extent) > (flushed ? extents.indexOf(flushed) : -1);
      return isNew || isFinal ? { place, extent, isFinal } : [];
    });
  }

  isLeft({ key }: Place): boolean {
    return this.entries?.get(key)?.isInUse === false;
  }

  done({ place, extent, isFinal }: Departure): void {
    const entry = this.entries?.get(place.key);
    if (!entry || entry.isInUse) return;
    entry.flushed = extent;
    if (isFinal) this.entries?.delete(place.key);
  }
}
