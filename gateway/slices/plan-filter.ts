// The second of a slice's two guards, in nftables, with the tunnels' address mapping, MSS clamp and classification.
import { incremental } from "../../native/collections/incremental.ts";
import type { Fragment } from "../../native/converge/state.ts";
import { hostOf, outermost, type Address } from "../../native/net/address.ts";
import type { Claim } from "../../native/net/claim.ts";
import { loopback, type DeviceName } from "../../native/net/device-name.ts";
import { isTunnelDevice, leastMtu, prefixesOf, type Network } from "../../native/net/network.ts";
import type { Chain, StageRules } from "../../native/nftables/ruleset.ts";
import {
  classId,
  device,
  devices,
  except,
  hex,
  markBits,
  nft,
  rules,
  setMark,
  setOf,
  type Nft,
} from "../../native/nftables/syntax.ts";
import { dscpValues } from "../../tc/profile.ts";
import { classIds } from "../../tc/tree.ts";
import type { NumberedSlice, Path } from "./model.ts";
import {
  linkLocalRange,
  pathMark,
  sliceConnectionMark,
  sliceMark,
  translatedMark,
  peerStatusPort,
  speedtestPorts,
} from "./numbers.ts";
import { classDepartures } from "./plan-classes.ts";
import { transitZone } from "./plan-refusals.ts";
import { attachmentArrival } from "./plan-services.ts";
import { trackedArrivals, type TranslationContext } from "./plan-translation.ts";
import { anyOf, departures, internetArrivals, sliceArrivals, sourcesOf } from "./topology/plan-tunnels.ts";
import type { Translation } from "./translation.ts";

interface FilterContext extends TranslationContext {
  /** The slices whose traffic is tracked. */
  filtered: readonly NumberedSlice[];
}

/** What the chains of one slice and its paths depend on, beside themselves. A change to any of it plans them again. */
interface SliceContext {
  claim: Claim;
  isFiltered: boolean;
  /** This host's, on the attachment. */
  own: Address[];
}

const ipAndTcpHeaderBytes = 40;
const fast = nft`meta priority set ${classId(classIds.fast)}`;

const isSyn = nft`tcp flags & syn == syn`;

function lowerMss(mtu: number): Nft {
  const mss = mtu - ipAndTcpHeaderBytes;
  return nft`tcp option maxseg size > ${mss} tcp option maxseg size set ${mss}`;
}

function clampTo(mtu: number): Nft {
  return nft`${isSyn} ${lowerMss(mtu)}`;
}

const testPorts = nft`${speedtestPorts.first}-${speedtestPorts.last}`;

/** For what this host sends to its peers' tunnel addresses. */
const toPeers: Chain = {
  name: nft`to_peers`,
  rules: [
    // Probes take the fast lane. gRPC does not, as a long answer would crowd them out.
    nft`notrack meta l4proto icmp ${fast}`,
    // Only the slices' routes have the path MTU that was found, so gRPC uses packets that fit any path. A speed test
    // sets its own size.
    nft`tcp sport != ${testPorts} tcp dport != ${testPorts} ${clampTo(leastMtu)}`,
  ],
};

function jumps(targets: [key: Nft, chain: Chain][]): Nft[] {
  return targets.map(([key, { name }]) => nft`${key} : jump ${name}`);
}

/** Returns a rule that jumps to each slice's or path's chain with one map lookup, however many there are. */
function dispatch(selector: Nft, targets: [key: Nft, chain: Chain][]): Nft {
  return nft`${selector} vmap ${setOf(jumps(targets))}`;
}

/** The chains of single slices and paths, each with the key that `dispatch` finds it by. */
interface ChainMaps {
  arrive: [Nft, Chain][];
  forward: [Nft, Chain][];
  leave: [Nft, Chain][];
  /** By a connection's slice mark. */
  restore: [Nft, Chain][];
  /** By a socket's path mark. */
  outer: [Nft, Chain][];
}

/**
 * Returns the rule that keeps traffic within a slice out of the default conntrack zone, so that two slices can use the
 * same addresses. That traffic is untracked, or has its own zone if it can be refused or translated. Traffic to this host
 * is tracked as usual.
 */
function isolateTransit(slice: NumberedSlice, { own, isFiltered }: SliceContext): Nft {
  return nft`ip daddr ${anyOf(slice.topology?.ranges ?? [slice.subnet])} ${except(nft`ip daddr`, own)} ${isFiltered ? nft`ct zone set ${transitZone(slice)}` : nft`notrack`}`;
}

/** Names the chain that holds that rule for a slice with a topology, whose ranges change as sites come and go. */
function zoneChainName({ number }: NumberedSlice): Nft {
  return nft`slice_${number}_zone`;
}

function addPath(maps: ChainMaps, path: Path, translation: Translation | undefined, context: SliceContext): void {
  const { claim } = context;
  const { number, slice, linkLocal, pairing } = path;
  const { local, remote } = pairing;
  const arrive = [
    nft`ip saddr ${remote.vpnIp} ip daddr ${local.vpnIp} ip saddr set ${linkLocal.peer} ip daddr set ${linkLocal.local} notrack accept`,
    clampTo(path.mtu),
    ...internetArrivals(path, claim),
    ...(translation ? trackedArrivals(translation, sourcesOf(path), claim) : []),
    slice.topology ? nft`jump ${zoneChainName(slice)}` : isolateTransit(slice, context),
    ...sliceArrivals(path, claim),
    nft`drop`,
  ];
  const leave = [
    nft`ip saddr ${linkLocal.local} ip daddr ${linkLocal.peer} ip saddr set ${local.vpnIp} ip daddr set ${remote.vpnIp} accept`,
    // The route has the path MTU that was found. A stock peer does no such search, so its hosts learn the MTU from this
    // clamp.
    nft`${isSyn} tcp option maxseg size set rt mtu ${lowerMss(path.mtu)}`,
    nft`meta priority set ${classId(classIds.bulk)}`,
    nft`ip dscp { ef, cs6 } ${fast}`,
    ...classDepartures(path),
    ...departures(path, claim),
    nft`drop`,
  ];
  maps.arrive.push([device(path.device), { name: nft`path_${number}_arrive`, rules: arrive }]);
  maps.leave.push([device(path.device), { name: nft`path_${number}_leave`, rules: leave }]);
}

function addSlice(
  maps: ChainMaps,
  slice: NumberedSlice,
  paths: readonly Path[],
  translation: Translation | undefined,
  context: SliceContext,
): void {
  const { claim } = context;
  const { number, attachment, qos } = slice;
  const dscp = dscpValues[qos.dscpClass];
  const outer = {
    name: nft`slice_${number}_outer`,
    rules: [
      // Writing to a packet costs more than the test, and most slices keep the default.
      nft`meta priority set ${classId(classIds.slice(number))} ip dscp != ${dscp} ip dscp set ${dscp}`,
      // Clamp the outer connection too: a TCP tunnel fills its segments whatever the size of the packets inside.
      ...(slice.mtu ? [clampTo(slice.mtu)] : []),
    ],
  };
  maps.outer.push(...paths.map((path): [Nft, Chain] => [hex(pathMark(claim, path).value), outer]));
  const mark = sliceMark(claim, slice);
  const connectionMark = sliceConnectionMark(claim, slice);
  const restore = { name: nft`slice_${number}_mark`, rules: [setMark("meta", mark)] };
  const translated = translation
    ? (["tcp", "udp"] as const).map((protocol) => translatedMark(claim, slice, protocol))
    : [];
  maps.restore.push(
    ...[...translated, ...((attachment ?? slice.topology?.exit) ? [connectionMark] : [])].map(
      ({ value }): [Nft, Chain] => [hex(value), restore],
    ),
  );
  if (!attachment) return;

  const members = [attachment, ...paths.map((path) => path.device)];
  const arrive = [
    nft`meta nfproto ipv4 ${setMark("meta", mark)}`,
    ...(translation?.hasServices ? [attachmentArrival(slice)] : []),
    nft`${isolateTransit(slice, context)} accept`,
    // Only the original direction has the zone, because a reply arrives on a WAN, where its slice is not known yet.
    nft`ct original zone set ${number}`,
  ];
  const forward = {
    name: nft`slice_${number}_forward`,
    // A tunnel's own chain lets tunnel-to-tunnel traffic get here only with `transit`.
    rules: [
      nft`oifname ${devices(members)} accept`,
      // This covers the whole subnet, including the parts that `closedRanges` leaves out.
      nft`ip daddr ${slice.subnet} drop`,
      nft`ct state new ${setMark("ct", connectionMark)}`,
    ],
  };
  maps.arrive.push([device(attachment), { name: nft`slice_${number}_arrive`, rules: arrive }]);
  maps.forward.push(...members.map((member): [Nft, Chain] => [device(member), forward]));
}

function noChains(): ChainMaps {
  return { arrive: [], forward: [], leave: [], restore: [], outer: [] };
}

function joinChains(parts: readonly ChainMaps[]): ChainMaps {
  const maps = noChains();
  for (const name of Object.keys(maps) as (keyof ChainMaps)[]) maps[name] = parts.flatMap((part) => part[name]);
  return maps;
}

const planPath = incremental(
  (path: Path, translation: Translation | undefined, context: SliceContext): ChainMaps => {
    const maps = noChains();
    addPath(maps, path, translation, context);
    return maps;
  },
  ({ key }) => key,
);

const planSlice = incremental(
  (
    slice: NumberedSlice,
    paths: readonly Path[],
    translation: Translation | undefined,
    context: SliceContext,
  ): ChainMaps => {
    const maps = noChains();
    addSlice(maps, slice, paths, translation, context);
    return maps;
  },
  ({ name }) => name,
);

function contextOf(slice: NumberedSlice, { claim, network, filtered }: FilterContext): SliceContext {
  const own = prefixesOf(slice.attachment && network.devices.get(slice.attachment), 4).map(hostOf);
  return { claim, isFiltered: filtered.includes(slice), own };
}

/**
 * Returns the tunnel devices that no path uses any more. They are deleted only after the filter has changed, and can
 * deliver packets until then.
 */
export function retiredTunnels(paths: readonly Path[], network: Network): DeviceName[] {
  const used = new Set(paths.map((path) => path.device));
  return [...network.devices.values()]
    .filter((live) => isTunnelDevice(live) && !used.has(live.name))
    .map(({ name }) => name);
}

function stageRules(
  maps: ChainMaps,
  slices: readonly NumberedSlice[],
  paths: readonly Path[],
  { roles, claim, network }: FilterContext,
): StageRules {
  const tunnels = devices(paths.map((path) => path.device));
  const attachments = devices(roles.attachments);
  const inside = [...roles.lans, ...roles.attachments];
  const claimed = slices.map(({ attachment }) => attachment);
  const closed = setOf(outermost(slices.flatMap(({ closedRanges }) => closedRanges)));
  // A shortcut: no later rule is for these attachments. One with a default route may carry tunnels' outer packets.
  const innerOnly = roles.attachments.filter((name) => !network.defaultRoutes.some((route) => route.device === name));
  return {
    sliceOriginate: rules(nft`ip daddr ${linkLocalRange} oifname ${tunnels} jump ${toPeers.name}`),
    sliceMark: rules(nft`ct state untracked accept`, dispatch(markBits("ct", claim.sliceMarkMask), maps.restore)),
    sliceInput: rules(
      // Later rules would accept these too. This is a shortcut, because every packet of a UDP tunnel passes here.
      nft`meta l4proto udp ct state established accept`,
      nft`iifname ${tunnels} meta l4proto icmp accept`,
      nft`iifname ${tunnels} ip daddr ${linkLocalRange} tcp dport ${peerStatusPort} accept`,
      // Replies to our own gRPC calls, which are not tracked.
      nft`iifname ${tunnels} ip daddr ${linkLocalRange} tcp sport ${peerStatusPort} tcp flags & (syn | ack) != syn accept`,
      nft`iifname ${tunnels} ct state established,related accept`,
      nft`iifname ${tunnels} drop`,
      // Linux accepts a local address on every device, but the paths' addresses are only for their tunnels.
      ...(paths.length > 0
        ? [nft`ip daddr ${setOf(paths.map(({ linkLocal }) => linkLocal.local))} iifname != ${device(loopback)} drop`]
        : []),
    ),
    sliceForward: rules(
      dispatch(nft`iifname`, maps.forward),
      nft`iifname ${tunnels} drop`,
      nft`oifname ${tunnels} drop`,
      nft`iifname ${attachments} oifname ${devices(inside)} drop`,
      // Only replies to the slice's own connections come in from outside it.
      nft`oifname ${attachments} ct state established,related ct direction reply accept`,
      nft`oifname ${attachments} drop`,
      // These attachments have no slice, so we cannot tell which destinations to close. Drop everything.
      nft`iifname ${devices(roles.attachments.filter((name) => !claimed.includes(name)))} drop`,
    ),
    sliceLeave: rules(
      nft`oifname vmap ${setOf([...jumps(maps.leave), ...innerOnly.map((name) => nft`${device(name)} : accept`)])}`,
      nft`ip daddr ${closed} oifname != ${devices([loopback, ...roles.attachments])} drop`,
      dispatch(markBits("meta", claim.sliceMarkMask), maps.outer),
    ),
  };
}

/**
 * Plans the nftables chains of all slices and paths. They let only a gateway's allowed addresses through a tunnel, and drop
 * packets for a slice that would leave by any other device.
 */
export function planSliceFilter(
  slices: readonly NumberedSlice[],
  translations: readonly Translation[],
  context: FilterContext,
): Fragment {
  const { paths, roles, network } = context;
  const retired = rules(nft`iifname ${devices(retiredTunnels(paths, network))} drop`);
  if (slices.length + roles.attachments.length === 0) return { stages: { sliceArrive: retired } };
  const translationOf = (slice: NumberedSlice): Translation | undefined =>
    translations.find((one) => one.slice === slice);
  const pathsOf = (slice: NumberedSlice): Path[] => paths.filter((path) => path.slice === slice);
  const maps = joinChains([
    ...paths.map((path) => planPath(path, translationOf(path.slice), contextOf(path.slice, context))),
    ...slices.map((slice) => planSlice(slice, pathsOf(slice), translationOf(slice), contextOf(slice, context))),
  ]);
  const chains = [maps.arrive, maps.forward, maps.leave, maps.restore, maps.outer].flat().map(([, chain]) => chain);
  const zones = slices
    .filter(({ topology }) => topology)
    .map((slice) => ({ name: zoneChainName(slice), rules: [isolateTransit(slice, contextOf(slice, context))] }));
  const sliceArrive = rules(dispatch(nft`iifname`, maps.arrive), ...retired);
  return {
    chains: [...new Set(chains), ...zones, toPeers],
    stages: { sliceArrive, ...stageRules(maps, slices, paths, context) },
  };
}
