// Sorts the packets that enter a tunnel into their classes, and moves those that belong on another of the gateway's
// paths. It runs after all NAT, so the filters see the packets as the peer will.
//
// The packet's mark is free by then. It first becomes the key of the packet's bucket, and then, by the map that steering
// fills, the mark of the path to take. A chain on each tunnel device hands the packet to that path's device.
import type { Fragment } from "../../native/converge/state.ts";
import { ipv4Address, isFullRange, type Ranges } from "../../native/net/ranges.ts";
import type { EgressTable } from "../../native/nftables/egress-tables.ts";
import { packWord, type Elements } from "../../native/nftables/elements.ts";
import type { Chain } from "../../native/nftables/ruleset.ts";
import { classId, hex, nft, sequence, setOf, type Nft } from "../../native/nftables/syntax.ts";
import { classIds } from "../../tc/tree.ts";
import { filterMaxima } from "../settings/classes.ts";
import { swapEnds, type ClassFilter } from "./classes.ts";
import type { NumberedSlice, Path } from "./model.ts";
import { pathsByGateway } from "./numbers.ts";
import { bucketCount, useOf, usesOf, type Assignment, type PathUse } from "./path-uses.ts";

export const assignmentsMap = nft`path_assignments`;
/** A key has the tunnel that the packet was routed into, its use, and its bucket. */
const keysPerTunnel = 8 * bucketCount;
/** "SG", which no key reaches. With a path's number added it is that path's mark, and alone it refuses the packet. */
const refusedMark = 0x5347_0000;

const sortChainName = ({ number }: NumberedSlice): Nft => nft`slice_${number}_classes`;
const placeChainName = ({ number }: Path): Nft => nft`path_${number}_classes`;
/** Its one rule counts what `onMetered` refuses. */
export const refusalChainName = ({ number }: NumberedSlice): Nft => nft`slice_${number}_metered`;

function renderFilter(filter: ClassFilter): Nft {
  const part = (
    selector: Nft,
    name: keyof ClassFilter,
    spell: (value: number) => Nft = (value) => nft`${value}`,
  ): Nft => {
    const ranges: Ranges = filter[name];
    if (isFullRange(ranges, filterMaxima[name])) return nft``;
    const members = ranges.map(([first, last]) =>
      first === last ? spell(first) : nft`${spell(first)}-${spell(last)}`,
    );
    return nft`${selector} ${setOf(members)}`;
  };
  const address = (value: number): Nft => nft`${ipv4Address(value)}`;
  return sequence([
    part(nft`meta l4proto`, "protocols"),
    part(nft`ip saddr`, "sources", address),
    part(nft`ip daddr`, "destinations", address),
    part(nft`th sport`, "sourcePorts"),
    part(nft`th dport`, "destinationPorts"),
    isFullRange(filter.dscps, filterMaxima.dscps) ? nft`` : nft`ip dscp ${setOf(codePointsIn(filter.dscps))}`,
  ]);
}

function codePointsIn(ranges: Ranges): number[] {
  return ranges.flatMap(([first, last]) => Array.from({ length: last - first + 1 }, (_, offset) => first + offset));
}

/** The hash is of the addresses, the protocol and the ports. Without it, all flows take the first bucket. */
function markBucket({ number, isBalanced }: PathUse, canHash: boolean): Nft {
  const first = number * bucketCount;
  return isBalanced && canHash
    ? nft`meta mark set symhash mod ${bucketCount} offset ${first}`
    : nft`meta mark set ${first}`;
}

function planSortChain(slice: NumberedSlice, canHash: boolean): Chain {
  const isAssigned = usesOf(slice).length > 0;
  const rules = slice.classes.flatMap((trafficClass) => {
    const { filter, fastLane } = trafficClass;
    const statement = sequence([
      fastLane ? nft`meta priority set ${classId(classIds.fast)}` : nft``,
      isAssigned ? markBucket(useOf(trafficClass), canHash) : nft``,
      nft`return`,
    ]);
    const [forward, backward] = [renderFilter(filter), renderFilter(swapEnds(filter))];
    const matches = forward.toString() === backward.toString() ? [forward] : [forward, backward];
    return matches.map((match) => sequence([match, statement]));
  });
  return { name: sortChainName(slice), rules: [...rules, ...(isAssigned ? [markBucket(useOf(slice), canHash)] : [])] };
}

/** Until steering has filled the map, a packet stays where it was routed, unless it must keep off metered WANs. */
function planPlaceChain(path: Path): Chain {
  const refuse = nft`goto ${refusalChainName(path.slice)}`;
  const base = path.number * keysPerTunnel;
  const unassigned = usesOf(path.slice)
    .filter(({ onMetered }) => onMetered === "never")
    .map(({ number }) => nft`meta mark & ${hex(-bucketCount)} == ${hex(base + number * bucketCount)} ${refuse}`);
  const rules = [
    nft`jump ${sortChainName(path.slice)}`,
    nft`meta mark set meta mark | ${hex(base)}`,
    nft`meta mark set meta mark map @${assignmentsMap}`,
    nft`meta mark ${hex(refusedMark)} ${refuse}`,
    ...unassigned,
  ];
  return { name: placeChainName(path), rules };
}

/** Whether nftables has anything to do for the slice's classes. The built-in engine sorts packets for its modes itself. */
function isSorted(slice: NumberedSlice): boolean {
  return usesOf(slice).length > 0 || slice.classes.some(({ fastLane }) => fastLane);
}

/** The rule for a tunnel's own chain, after it has chosen the lane by DSCP. A slice without classes has none. */
export function classDepartures(path: Path): Nft[] {
  if (usesOf(path.slice).length > 0) return [nft`jump ${placeChainName(path)}`];
  return isSorted(path.slice) ? [nft`jump ${sortChainName(path.slice)}`] : [];
}

/** Plans the chains that `classDepartures` jumps to, and the empty map. */
export function planClasses(slices: readonly NumberedSlice[], paths: readonly Path[], canHash: boolean): Fragment {
  const assigned = slices.filter((slice) => usesOf(slice).length > 0);
  return {
    chains: [
      ...slices.filter(isSorted).map((slice) => planSortChain(slice, canHash)),
      ...assigned.map((slice) => ({ name: refusalChainName(slice), rules: [nft`counter drop`] })),
      ...paths.filter(({ slice }) => assigned.some(({ number }) => number === slice.number)).map(planPlaceChain),
    ],
    sets: assigned.length > 0 ? [{ name: assignmentsMap, declaration: nft`type mark : mark;`, isMap: true }] : [],
  };
}

/** Plans the chains that hand a packet from one tunnel to another. */
export function planPathRedirects(all: readonly Path[]): EgressTable[] {
  const chains = [...pathsByGateway(all).values()]
    .filter(([first, second]) => first && second && usesOf(first.slice).length > 0)
    .flatMap((paths) =>
      paths.map((from) => ({
        device: from.device,
        redirects: paths
          .filter((to) => to !== from)
          .map(({ number, device }) => ({ match: nft`meta mark ${hex(refusedMark + number)}`, to: device })),
      })),
    );
  return chains.length > 0 ? [{ purpose: "paths", chains }] : [];
}

/** Returns the map's elements for one tunnel. All of a gateway's tunnels get them, so its route can change at any time. */
export function assignmentElements({ number }: Path, assignments: readonly Assignment[]): Elements {
  return new Map(
    assignments.flatMap(({ use, buckets }) =>
      buckets.map((target = 0, bucket) => [
        packWord(number * keysPerTunnel + use.number * bucketCount + bucket),
        packWord(refusedMark + target),
      ]),
    ),
  );
}
