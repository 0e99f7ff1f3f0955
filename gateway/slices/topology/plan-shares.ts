// Joins LANs to a slice. Their traffic for it gets the slice's mark and conntrack zone, and the rest is left alone.
import type { HostSetting } from "../../../native/converge/state.ts";
import { contains } from "../../../native/net/address.ts";
import { rulePriority, type Claim } from "../../../native/net/claim.ts";
import type { Network } from "../../../native/net/network.ts";
import { mainTable, type Rule } from "../../../native/net/routing.ts";
import { devices, hasMark, nft, setMark, setOf, type Nft } from "../../../native/nftables/syntax.ts";
import type { NumberedSlice } from "../model.ts";
import { sliceMark } from "../numbers.ts";
import { transitZone } from "../plan-refusals.ts";
import { remoteRanges } from "./allowed.ts";
import type { Topology } from "./model.ts";
import type { TopologyPart } from "./plan.ts";

/**
 * Plans a slice's shared LANs. `tunnels` is the set of its tunnel devices.
 *
 * The map is the kernel's NAT and not a rewrite of addresses, because only that also translates the packet that an ICMP
 * error quotes.
 */
export function planShares(
  slice: NumberedSlice,
  topology: Topology,
  tunnels: Nft,
  claim: Claim,
  network: Network,
): TopologyPart {
  const { shares, ownAddresses } = topology;
  if (shares.length === 0) return {};
  const mark = sliceMark(claim, slice);
  const toPeers = nft`ip daddr ${setOf(remoteRanges(slice, topology))} ct zone set ${transitZone(slice)}`;
  const mapped = shares.filter(({ subnet, as }) => as !== subnet);
  const own = ownAddresses.filter(({ real }) => shares.some(({ subnet }) => contains(subnet, real)));
  const lans = shares.flatMap((share) => share.devices).filter((name) => network.devices.has(name));
  return {
    stages: {
      shareArrive: shares.map(
        (share) =>
          nft`iifname ${devices(share.devices)} ip saddr ${share.subnet} ${toPeers} ${setMark("meta", mark)} accept`,
      ),
      shareOriginate: [nft`ip saddr ${setOf(own.map(({ real }) => real))} ${toPeers}`],
      shareIn: mapped.map(({ subnet, as }) => nft`iifname ${tunnels} ip daddr ${as} dnat ip prefix to ${subnet}`),
      topologyForward: shares.flatMap((share) => [
        nft`iifname ${devices(share.devices)} oifname ${tunnels} ip saddr ${share.subnet} ${hasMark("meta", mark)} accept`,
        nft`iifname ${tunnels} oifname ${devices(share.devices)} ip daddr ${share.subnet} accept`,
      ]),
      topologyOut: mapped.map(({ subnet, as }) => nft`oifname ${tunnels} ip saddr ${subnet} snat ip prefix to ${as}`),
    },
    // The main table knows the routers on a LAN. Its default route must not count: a LAN that is down has no other.
    rules: shares.flatMap(({ subnet: to }): Rule[] => [
      { family: 4, priority: rulePriority(claim, "shared"), to, mark, action: mainTable, suppressedLength: 0 },
      { family: 4, priority: rulePriority(claim, "sharedEnd"), to, mark, action: "unreachable" },
    ]),
    // A reverse-path check finds the route back only with the mark.
    settings: lans.map((device): HostSetting => ({ device, option: "src_valid_mark", value: 1 })),
  };
}
