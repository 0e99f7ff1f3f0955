// The rules that let a gateway's allowed addresses through its tunnels, and nothing else.
import { wanMark } from "../../../cnf/routing/numbers.ts";
import { addressAt, lengthOf, outermost, toBytes, type Prefix } from "../../../native/net/address.ts";
import type { Claim } from "../../../native/net/claim.ts";
import type { Chain } from "../../../native/nftables/ruleset.ts";
import { hasMark, hex, nft, rules, setMark, setOf, type Nft } from "../../../native/nftables/syntax.ts";
import type { NumberedSlice, Path } from "../model.ts";
import { linkLocalRange, sliceConnectionMark, sliceMark } from "../numbers.ts";
import type { Topology } from "./model.ts";
import { answerChainName } from "./plan-allow.ts";

/** Returns one prefix as it is, and several as a set. */
export function anyOf(prefixes: readonly Prefix[]): Nft {
  const [first, second] = prefixes;
  return first && !second ? nft`${first}` : setOf(outermost(prefixes));
}

/** Returns what a peer may send from: its own addresses, and those that it relays. */
export function sourcesOf({ allowed }: Path): Nft {
  return anyOf([...allowed.peer, ...allowed.relayed]);
}

// What names every site's addresses is in a chain of the slice, so that a new site changes no other tunnel's chain.
const onwardChainName = ({ number }: NumberedSlice): Nft => nft`slice_${number}_onward`;
const relayedChainName = ({ number }: NumberedSlice): Nft => nft`slice_${number}_relayed`;
const exitChainName = ({ number }: NumberedSlice): Nft => nft`slice_${number}_exit`;

function admit(slice: NumberedSlice, claim: Claim): Nft {
  return nft`${setMark("meta", sliceMark(claim, slice))} accept`;
}

/**
 * Returns the matches for what a peer's exit sends back: packets from outside the slice, and ICMP errors about packets
 * to there. An error quotes the destination of the packet at its byte 24.
 */
export function exitReplies({ ranges }: Topology): Nft[] {
  const numberOf = (prefix: Prefix, offset: number): Nft => hex(toBytes(addressAt(prefix, offset)).readUInt32BE());
  const spans = ranges.map((range) => nft`${numberOf(range, 0)}-${numberOf(range, 2 ** (32 - lengthOf(range)) - 1)}`);
  return [
    nft`ip saddr != ${setOf([...ranges, linkLocalRange])}`,
    nft`icmp type { destination-unreachable, time-exceeded } @th,192,32 != ${setOf(spans)}`,
  ];
}

/**
 * Returns the rules for Internet traffic that comes out of a tunnel. They go first, as that traffic must be in the
 * conntrack zones of connections to a WAN.
 */
export function internetArrivals({ slice, allowed }: Path, claim: Claim): Nft[] {
  const { topology } = slice;
  if (!topology) return [];
  const replies = allowed.exit ? exitReplies(topology) : [];
  return [
    ...replies.map((match) => nft`${match} ip daddr ${anyOf(allowed.local)} ${admit(slice, claim)}`),
    ...(topology.exit ? [nft`ip saddr ${anyOf(allowed.peer)} jump ${exitChainName(slice)}`] : []),
  ];
}

/**
 * Returns the rules that accept the slice's own traffic from a tunnel. Transit must have one of the peer's own
 * addresses as its source. So no site can pass for another, and what one relay has carried no second one takes.
 */
export function sliceArrivals(path: Path, claim: Claim): Nft[] {
  const { slice, allowed } = path;
  const peer = anyOf(allowed.peer);
  return [
    nft`ip saddr ${sourcesOf(path)} ip daddr ${anyOf(allowed.local)} ${admit(slice, claim)}`,
    ...(slice.topology?.transit ? [nft`ip saddr ${peer} ip daddr != ${peer} jump ${onwardChainName(slice)}`] : []),
  ];
}

/**
 * Returns the rules that accept traffic into a tunnel. Transit must be for one of the peer's own addresses, so it never
 * goes on to this site's own relay, and no loop can form.
 */
export function departures(path: Path, claim: Claim): Nft[] {
  const { slice, allowed, linkLocal } = path;
  const { topology } = slice;
  const [local, peer] = [anyOf(allowed.local), anyOf(allowed.peer)];
  const own = nft`ip saddr ${local} ip daddr ${sourcesOf(path)} accept`;
  if (!topology) return [own];
  return [
    ...(topology.permits ? [nft`jump ${answerChainName(slice)}`] : []),
    // A relay or an exit with no address in the slice must still be able to say that a packet is too large.
    nft`ip saddr ${linkLocal.local} icmp type { destination-unreachable, time-exceeded } ip saddr set ${topology.source}`,
    own,
    ...(topology.transit ? [nft`ip daddr ${peer} jump ${relayedChainName(slice)}`] : []),
    ...(topology.exit
      ? [nft`ip daddr ${peer} ct direction reply ${hasMark("ct", sliceConnectionMark(claim, slice))} accept`]
      : []),
    ...(allowed.exit ? [nft`ip saddr ${local} ${hasMark("ct", wanMark(claim, allowed.exit.number))} accept`] : []),
  ];
}

/** Plans the chains that the rules above jump to. `tunnels` is the set of the slice's tunnel devices. */
export function planSharedChains(
  slice: NumberedSlice,
  { transit, exit, ranges }: Topology,
  tunnels: Nft,
  claim: Claim,
): Chain[] {
  const all = setOf(ranges);
  const onward = { name: onwardChainName(slice), rules: [nft`ip daddr ${all} ${admit(slice, claim)}`] };
  // Only a tunnel's own chain has checked the source. A host on the attachment could give any.
  const relayed = { name: relayedChainName(slice), rules: rules(nft`iifname ${tunnels} ip saddr ${all} accept`) };
  const toInternet = {
    name: exitChainName(slice),
    // As for an attachment, only the original direction has the zone: a reply arrives on a WAN.
    rules: [nft`ip daddr != ${all} ct original zone set ${slice.number} ${admit(slice, claim)}`],
  };
  return [...(transit ? [onward, relayed] : []), ...(exit ? [toInternet] : [])];
}
