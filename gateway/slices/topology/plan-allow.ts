// Enforces `allow`. Every packet of a connection that a peer has opened is looked up, in both directions, and not only
// its first. So a tighter list ends connections in the transaction that brings it, and nothing need be flushed.
import type { Chain } from "../../../native/nftables/ruleset.ts";
import { hostOf, lengthOf, netmaskOf, type Prefix } from "../../../native/net/address.ts";
import type { Claim } from "../../../native/net/claim.ts";
import { hasMark, hex, markBits, nft, rules, setMark, setOf, type Nft } from "../../../native/nftables/syntax.ts";
import type { NumberedSlice } from "../model.ts";
import { reversedMark, translatedMark } from "../numbers.ts";
import { remoteRanges } from "./allowed.ts";
import type { Permit, Topology } from "./model.ts";
import { gatewayPermits, generalPermits, listedPermits, portBlocks, type PortBlock } from "./permits.ts";

/** Where a packet has its connection's client, server and server's port. */
interface Fields {
  client: Nft;
  server: Nft;
  port: Nft;
}

const ofRequest: Fields = { client: nft`ip saddr`, server: nft`ip daddr`, port: nft`th dport` };
const ofReply: Fields = { client: nft`ip daddr`, server: nft`ip saddr`, port: nft`th sport` };

/** Linux takes its clients' ports from here up, and other systems from higher still. */
const firstClientPort = 32_768;

/** Names the chain whose one rule counts and drops what `allow` and the exit refuse. */
export function refusedChainName({ number }: NumberedSlice): Nft {
  return nft`slice_${number}_refused`;
}

/** Names the chain for packets that come out of the slice's tunnels. It runs before NAT. */
export function admitChainName({ number }: NumberedSlice): Nft {
  return nft`slice_${number}_admit`;
}

/** Names the chain for packets that go into them. It runs after NAT. */
export function answerChainName({ number }: NumberedSlice): Nft {
  return nft`slice_${number}_answer`;
}

/** One combination of a permit's sources, destinations, protocols and ports. */
interface Element {
  source: Prefix;
  destination: Prefix;
  protocol?: number;
  block?: PortBlock;
}

function elementsOf({ sources, destinations, protocols, ports }: Permit): Element[] {
  const blocks = ports ? portBlocks(ports) : [undefined];
  const services = (protocols.length > 0 ? protocols : [undefined]).flatMap((protocol) =>
    blocks.map((block) => ({ protocol, block })),
  );
  return sources.flatMap((source) =>
    destinations.flatMap((destination) => services.map((service) => ({ source, destination, ...service }))),
  );
}

function keyOf({ source, destination, protocol, block }: Element, { client, server, port }: Fields): Nft {
  const addresses = nft`${client} & ${netmaskOf(source)} . ${server} & ${netmaskOf(destination)}`;
  if (protocol === undefined) return addresses;
  return block ? nft`${addresses} . meta l4proto . ${port} & ${hex(block.mask)}` : nft`${addresses} . meta l4proto`;
}

function valueOf({ source, destination, protocol, block }: Element): Nft {
  const addresses = nft`${hostOf(source)} . ${hostOf(destination)}`;
  if (protocol === undefined) return addresses;
  return block ? nft`${addresses} . ${protocol} . ${block.first}` : nft`${addresses} . ${protocol}`;
}

/**
 * Returns rules that return for a packet that a permit matches. Elements with the same prefix lengths share one hash
 * set, so the cost follows the number of lengths and not of entries. A set of ranges would refuse entries that overlap.
 */
function lookups(permits: readonly Permit[], fields: Fields): Nft[] {
  const groups = new Map<string, { key: Nft; values: Nft[] }>();
  for (const element of permits.flatMap(elementsOf)) {
    const { source, destination, protocol, block } = element;
    const shape = [lengthOf(source), lengthOf(destination), protocol === undefined, block?.mask].join();
    const group = groups.get(shape) ?? { key: keyOf(element, fields), values: [] };
    group.values.push(valueOf(element));
    groups.set(shape, group);
  }
  return [...groups.values()].map(({ key, values }) => nft`${key} ${setOf(values)} return`);
}

/**
 * Plans the chains that enforce a slice's `allow`, and what its exit refuses. `exposedPorts` match the packets that
 * `expose` takes.
 *
 * Tracking may first see a TCP connection in mid-stream: when `allow` is new, and at a relay that takes over. If the
 * server's packet comes first, the kernel takes the server for the client. The ports show that, and such a connection
 * is marked as reversed.
 */
export function planAllow(
  slice: NumberedSlice,
  topology: Topology,
  exposedPorts: readonly Nft[],
  claim: Claim,
): Chain[] {
  const { permits, exit, ranges, ownAddresses, transit } = topology;
  if (!permits && !exit) return [];
  const { number } = slice;
  const refused = { name: refusedChainName(slice), rules: [nft`counter drop`] };
  const only = (name: Nft, list: readonly Permit[], fields: Fields): Chain => ({
    name: nft`slice_${number}_${name}`,
    rules: [...lookups(list, fields), nft`goto ${refused.name}`],
  });
  const listed = only(nft`listed`, listedPermits(topology), ofRequest);
  const toListed = exit ? [nft`ip daddr != ${setOf(ranges)} ip daddr ${setOf(exit.refused)} goto ${listed.name}`] : [];
  // The tunnel's own addresses are untracked.
  const spared = nft`ct state related,untracked return`;
  const isReply = nft`ct direction reply`;
  const admitWith = (list: Nft[]): Chain => ({ name: admitChainName(slice), rules: rules(spared, ...list) });
  if (!permits) return [refused, listed, admitWith([nft`${isReply} return`, ...toListed])];

  const requests = only(nft`requests`, generalPermits(topology), ofRequest);
  const replies = only(nft`replies`, generalPermits(topology), ofReply);
  const gateway = only(nft`gateway`, gatewayPermits(topology), ofRequest);
  const reversed = hasMark("ct", reversedMark(claim));
  const isFromServer = nft`ct state new tcp flags & syn == 0 tcp sport < ${firstClientPort} tcp dport >= ${firstClientPort}`;
  const reverse = nft`${isFromServer} ${markBits("ct", claim.sliceMarkMask)} == 0 ${setMark("ct", reversedMark(claim))}`;
  const ownSeen = setOf(ownAddresses.map(({ seen }) => seen));
  const admit = admitWith([
    // Only for transit, which is judged as a reply on its way out.
    ...(transit ? [nft`ip daddr ${setOf(remoteRanges(slice, topology))} ${reverse}`] : []),
    nft`${reversed} tcp flags & (syn | ack) == syn goto ${refused.name}`,
    nft`${reversed} ct direction original return`,
    nft`${isReply} ${markBits("ct", claim.sliceMarkMask)} != ${hex(reversedMark(claim).value)} return`,
    ...toListed,
    ...exposedPorts.map((port) => nft`${port} goto ${requests.name}`),
    nft`ip daddr ${ownSeen} meta l4proto != icmp goto ${gateway.name}`,
    nft`goto ${requests.name}`,
  ]);
  // A reply is judged by the same list as its request, or a wider entry would keep the server's packets flowing.
  const listedReplies = only(nft`listed_replies`, listedPermits(topology), ofReply);
  const gatewayReplies = only(nft`gateway_replies`, gatewayPermits(topology), ofReply);
  const anyReplies = {
    name: nft`slice_${number}_any_replies`,
    rules: rules(
      ...(exit ? [nft`ip saddr != ${setOf(ranges)} ip saddr ${setOf(exit.refused)} goto ${listedReplies.name}`] : []),
      ...(["tcp", "udp"] as const).map(
        (protocol) => nft`${hasMark("ct", translatedMark(claim, slice, protocol))} goto ${replies.name}`,
      ),
      nft`ip saddr ${ownSeen} meta l4proto != icmp goto ${gatewayReplies.name}`,
      nft`goto ${replies.name}`,
    ),
  };
  const answer = {
    name: answerChainName(slice),
    rules: [
      spared,
      reverse,
      nft`${reversed} ${isReply} return`,
      nft`${reversed} goto ${anyReplies.name}`,
      nft`${isReply} goto ${anyReplies.name}`,
    ],
  };
  const ofExit = exit ? [listed, listedReplies] : [];
  return [refused, ...ofExit, requests, replies, gateway, gatewayReplies, anyReplies, admit, answer];
}
