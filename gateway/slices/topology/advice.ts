// Finds `allow` entries that are valid but can match nothing.
import type { Problem } from "../../../native/errors/problem.ts";
import { anyOverlap, contains } from "../../../native/net/address.ts";
import { maxProblems } from "../../../native/parsing/decode.ts";
import { problemAt, type Origin } from "../../../native/parsing/origin.ts";
import type { TopologyOptions } from "../../settings/topology.ts";
import { localRanges, remoteRanges } from "./allowed.ts";
import type { CheckContext } from "./check.ts";
import type { Permit, Topology } from "./model.ts";

/** Returns a warning for each `allow` entry that has no effect. */
export function topologyAdvice(
  { slice, seesDevices }: CheckContext,
  topology: Topology,
  { allow = [] }: TopologyOptions,
  origin: Origin,
): Problem[] {
  const { permits = [], shares, transit, exit, ownAddresses } = topology;
  const [local, remote] = [localRanges(slice.localSubnet, topology), remoteRanges(slice, topology)];
  const whyIneffective = ({ index, sources, destinations, opensGateway }: Permit): string | undefined => {
    if (sources.length > 0 && !anyOverlap(sources, remote))
      return "no peer has such a source. Give the addresses that the peer has in the slice, or list them under routes.";
    if (opensGateway && seesDevices && ownAddresses.length === 0)
      return "this host has no address in the slice. Give it one on the slice's interface, or share a LAN that it is on.";
    if (allow[index]?.to.includes("internet") && !exit) return "this site is no exit. Set exit: true.";
    if (destinations.length === 0 || anyOverlap(destinations, local)) return undefined;
    if (anyOverlap(destinations, remote))
      return transit
        ? undefined
        : "its destination is at another site, and this one carries no transit. Set transit: true.";
    if (exit) return undefined;
    const mapped = shares.find(({ subnet }) => destinations.some((destination) => contains(subnet, destination)));
    return mapped
      ? `peers see ${mapped.subnet} as ${mapped.as}. Give the address that they use.`
      : `its destination is not in ${local.join(" or ")}, and this site is no exit. Give an address there.`;
  };
  return permits
    .flatMap((permit) => {
      const reason = whyIneffective(permit);
      return reason ? problemAt("rule-ineffective", origin, ["slices", slice.name, "allow", permit.index], reason) : [];
    })
    .slice(0, maxProblems);
}
