// What must be forgotten once the policies have moved off a WAN.
import type { Nft } from "../../native/nftables/syntax.ts";
import { families } from "../../native/values/address.ts";
import type { Claim, Mark } from "../../native/values/claim.ts";
import type { MultiWan, Policy } from "../model.ts";
import { placementMark, wanMark } from "./numbers.ts";
import { stickySetName, wansOf } from "./plan-marks.ts";
import { activeMembers, policiesInUse, rankWans, type WanHealth } from "./policy.ts";

/** Where connections and sticky sources may be. Whatever drops out of it between two moments is to be flushed. */
export interface Occupancy {
  /** By value and mask. */
  marks: Map<string, Mark>;
  stickySets: Map<string, Nft>;
  /** Every sticky set that exists. */
  allStickySets: Set<string>;
}

export function occupancyOf(multiWan: MultiWan, claim: Claim, health: WanHealth): Occupancy {
  const active = new Map<Policy, ReturnType<typeof wansOf>>(
    policiesInUse(multiWan).map((policy) => [
      policy,
      families.flatMap((family) => activeMembers(multiWan, policy, family, health)).map(({ wan }) => wan),
    ]),
  );
  // A connection stays on a WAN that still works, unless its policy has failback.
  const working = [...families.flatMap((family) => rankWans(multiWan, family, health)), ...[...active.values()].flat()];
  const marks = [
    ...working.map(({ number }) => wanMark(claim, number)),
    ...[...active].flatMap(([{ failbackNumber }, wans]) =>
      failbackNumber ? wans.map(({ number }) => placementMark(claim, number, failbackNumber)) : [],
    ),
  ];
  const setsOf = (pick: (policy: Policy) => ReturnType<typeof wansOf>): Nft[] =>
    multiWan.rules.flatMap(({ sticky, target }) =>
      sticky && typeof target !== "string" ? pick(target).map((wan) => stickySetName(sticky.number, wan)) : [],
    );
  return {
    marks: new Map(marks.map((mark) => [`${mark.value}/${mark.mask}`, mark])),
    stickySets: new Map(setsOf((policy) => active.get(policy) ?? []).map((name) => [name.toString(), name])),
    allStickySets: new Set(setsOf(wansOf).map(String)),
  };
}

export function departures(before: Occupancy, now: Occupancy, claim: Claim): { marks: Mark[]; stickySets: Nft[] } {
  const policyOf = ({ value, mask }: Mark): number => value & mask & claim.policyMarkMask;
  // A policy that no longer has failback, or has no WAN to move to, leaves its connections where they are.
  const moving = new Set([0, ...[...now.marks.values()].map(policyOf)]);
  return {
    marks: [...before.marks]
      .filter(([key, mark]) => !now.marks.has(key) && moving.has(policyOf(mark)))
      .map(([, mark]) => mark),
    stickySets: [...before.stickySets]
      .filter(([name]) => !now.stickySets.has(name) && now.allStickySets.has(name))
      .map(([, name]) => name),
  };
}
