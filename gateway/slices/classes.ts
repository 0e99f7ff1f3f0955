// The classes of a slice's traffic, resolved to filters that nftables, the built-in engine and `explain` all go by.
import { hasPorts } from "../../cnf/match/match.ts";
import type { Problem } from "../../native/errors/problem.ts";
import { without, type Prefix } from "../../native/net/address.ts";
import type { DeviceName } from "../../native/net/device-name.ts";
import { commonRanges, inRanges, isFullRange, otherRanges, rangesOfPrefixes } from "../../native/net/ranges.ts";
import { limits } from "../../native/parsing/limits.ts";
import { problemAt } from "../../native/parsing/origin.ts";
import {
  filterMaxima,
  filterOf,
  type ClassEntry,
  type ClassFilter,
  type MeteredUse,
  type MultipathMode,
} from "../settings/classes.ts";
import type { Settings } from "../settings/settings.ts";
import type { Slice } from "./model.ts";

export type { ClassFilter, MeteredUse, MultipathMode };

/**
 * A packet belongs to the first class whose filter matches it, as it is or with its two ends swapped. That is how a
 * class applies to its replies too, at either site.
 */
export interface TrafficClass {
  name: string;
  /** The slice's, unless the class has its own. */
  multipath: MultipathMode;
  fastLane: boolean;
  onMetered: MeteredUse;
  /** No field is empty. */
  filter: ClassFilter;
}

/** What a slice has when the settings say nothing. */
export const noClasses: Pick<Slice, "multipath" | "classes"> = { multipath: "failover", classes: [] };

/** A packet inside a tunnel. Addresses are numbers, and the ports mean nothing if the protocol has none. */
export interface InnerPacket {
  protocol: number;
  source: number;
  sourcePort: number;
  destination: number;
  destinationPort: number;
  dscp: number;
}

/** Returns the filter for the replies. */
export function swapEnds(filter: ClassFilter): ClassFilter {
  const { sources, sourcePorts, destinations, destinationPorts } = filter;
  return {
    ...filter,
    sources: destinations,
    sourcePorts: destinationPorts,
    destinations: sources,
    destinationPorts: sourcePorts,
  };
}

function passes(filter: ClassFilter, packet: InnerPacket): boolean {
  const arePortsRight = hasPorts(packet.protocol)
    ? inRanges(filter.sourcePorts, packet.sourcePort) && inRanges(filter.destinationPorts, packet.destinationPort)
    : [filter.sourcePorts, filter.destinationPorts].every((ports) => isFullRange(ports, filterMaxima.sourcePorts));
  return (
    arePortsRight &&
    inRanges(filter.protocols, packet.protocol) &&
    inRanges(filter.sources, packet.source) &&
    inRanges(filter.destinations, packet.destination) &&
    inRanges(filter.dscps, packet.dscp)
  );
}

export function classOf(classes: readonly TrafficClass[], packet: InnerPacket): TrafficClass | undefined {
  return classes.find(({ filter }) => passes(filter, packet) || passes(swapEnds(filter), packet));
}

/** Whether `outer` matches every packet that `inner` does. */
function covers(outer: ClassFilter, inner: ClassFilter): boolean {
  const keys = Object.keys(filterMaxima) as (keyof ClassFilter)[];
  return [outer, swapEnds(outer)].some((filter) =>
    keys.every((key) => commonRanges(inner[key], otherRanges(filter[key], filterMaxima[key])).length === 0),
  );
}

/** The addresses, as peers see them, of the hosts on one of the slice's devices. */
function addressesOn(device: DeviceName, { attachment, localSubnet, topology }: Slice): Prefix[] {
  const shares = topology?.shares ?? [];
  const mapped = shares.map(({ as }) => as);
  return [
    ...(device === attachment && localSubnet ? without(localSubnet, mapped) : []),
    ...shares.flatMap(({ as, devices }) => (devices.includes(device) ? as : [])),
  ];
}

/** Returns the entry's filter, or why it can match nothing. */
function resolveFilter(entry: ClassEntry, slice: Slice, { routing }: Settings): ClassFilter | string {
  const filter = filterOf(entry, routing.addressSets);
  if (entry.interface) {
    const addresses = addressesOn(entry.interface, slice);
    if (addresses.length === 0) return `${entry.interface} is neither the slice's interface nor a LAN that it shares`;
    filter.sources = commonRanges(filter.sources, rangesOfPrefixes(addresses));
    if (filter.sources.length > limits.rangesPerClassField)
      return "its interface splits its sources into too many ranges";
  }
  const { sources, destinations, sourcePorts, destinationPorts } = filter;
  if ([sources, destinations, sourcePorts, destinationPorts].some(({ length }) => length === 0))
    return "its keys leave no address or no port";
  const { topology, subnet } = slice;
  // With an exit, one end of a packet can be any address.
  const needed = (topology?.exit ?? topology?.usesExit) ? 1 : 2;
  const carried = rangesOfPrefixes(topology?.ranges ?? [subnet]);
  const inside = [sources, destinations].filter((ends) => commonRanges(ends, carried).length > 0);
  return inside.length >= needed ? filter : "the slice does not carry its addresses. Write them as peers see them";
}

/** Gives each slice its mode and its classes. A class that can match nothing is left out, with a problem. */
export function resolveClasses(slices: readonly Slice[], settings: Settings): { slices: Slice[]; problems: Problem[] } {
  const problems: Problem[] = [];
  const resolved = slices.map((slice): Slice => {
    const { origin } = settings;
    const options = settings.slices.get(slice.name);
    if (!options || !origin || (options.multipath === "failover" && options.classes.length === 0)) return slice;
    const classes: TrafficClass[] = [];
    for (const [index, entry] of options.classes.entries()) {
      const { name, multipath = options.multipath, fastLane, onMetered } = entry;
      const filter = resolveFilter(entry, slice, settings);
      const leaveOut = (why: string): void => {
        const path = ["slices", slice.name, "classes", index];
        problems.push(problemAt("rule-ineffective", origin, path, `class ${name} matches nothing, as ${why}.`));
      };
      if (typeof filter === "string") {
        leaveOut(filter);
        continue;
      }
      const earlier = classes.find((one) => covers(one.filter, filter));
      if (earlier) leaveOut(`class ${earlier.name} comes first and takes all its packets. Put it before that one`);
      else classes.push({ name, multipath, fastLane, onMetered, filter });
    }
    return { ...slice, multipath: options.multipath, classes };
  });
  return { slices: resolved, problems };
}
