// The NAT for `expose` and `reach`. Its connections are tracked, unlike most traffic through a tunnel. The tunnel's
// side of each is in the slice's conntrack zone, so a peer of another slice with the same addresses cannot answer it.
import type { Roles } from "../../cnf/roles.ts";
import { incremental } from "../../native/collections/incremental.ts";
import type { Fragment, HostSetting } from "../../native/converge/state.ts";
import { familyOf, knownPrefix, outermost, type Prefix } from "../../native/net/address.ts";
import type { Claim, Mark } from "../../native/net/claim.ts";
import { loopback, type DeviceName } from "../../native/net/device-name.ts";
import type { Network } from "../../native/net/network.ts";
import { sharedSources } from "../../native/net/shared-addresses.ts";
import type { Chain, NamedSet } from "../../native/nftables/ruleset.ts";
import {
  devices,
  except,
  device,
  hasMark,
  nft,
  rules,
  setMark,
  setOf,
  transport,
  type Nft,
} from "../../native/nftables/syntax.ts";
import { limits } from "../../native/parsing/limits.ts";
import { endpointsByBucket, type Endpoint } from "./endpoints.ts";
import type { Path } from "./model.ts";
import { sliceMark, translatedMark } from "./numbers.ts";
import { planServices, serviceArrivals } from "./plan-services.ts";
import { podPorts, type Exposure, type Translation } from "./translation.ts";

/** Where a cluster's pods and nodes may be, beside the ranges that it is known to have. */
const insideRanges = ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10"].map(knownPrefix);
const protocols = ["tcp", "udp"] as const;

export interface TranslationContext {
  paths: readonly Path[];
  roles: Roles;
  claim: Claim;
  network: Network;
  clusterNetworks: readonly Prefix[];
}

/** Returns the sources that count as this cluster's, on a device that has no role. */
export function clusterSources(clusterNetworks: readonly Prefix[]): Prefix[] {
  return outermost([...insideRanges, ...clusterNetworks.filter((range) => !range.includes(":"))]);
}

function tunnelsOf({ slice }: Translation, paths: readonly Path[]): DeviceName[] {
  return paths.filter((path) => path.slice === slice).map((path) => path.device);
}

export function exposedPort({ address, protocol, port }: Exposure): Nft {
  return nft`ip daddr ${address} ${transport(protocol)} dport ${port}`;
}

/**
 * Returns the DNAT to one of the endpoints. The choice is by the client's address for a Service with affinity, else by
 * source port for UDP, else at random. UDP is not random so that a flow returns to its endpoint after a flush, which
 * takes all of the slice's UDP flows.
 */
function dnatTo({ endpoints, protocol, hasAffinity }: Exposure): Nft {
  const [first, second] = endpoints;
  if (first && !second) return nft`dnat ip to ${first.address}:${first.port}`;
  const choice = (selector: Nft, targets: [key: Nft, Endpoint][]): Nft =>
    nft`dnat ip addr . port to ${selector} map ${setOf(targets.map(([key, { address, port }]) => nft`${key} : ${address} . ${port}`))}`;
  const buckets = (keyOf: (bucket: number) => Nft): [Nft, Endpoint][] =>
    endpointsByBucket(endpoints, limits.endpoints).map((endpoint, bucket) => [keyOf(bucket), endpoint]);
  const mask = limits.endpoints - 1;
  if (hasAffinity)
    return choice(
      nft`ip saddr & 0.0.0.${mask}`,
      buckets((bucket) => nft`0.0.0.${bucket}`),
    );
  if (protocol === "udp")
    return choice(
      nft`udp sport & ${mask}`,
      buckets((bucket) => nft`${bucket}`),
    );
  return choice(
    nft`numgen random mod ${endpoints.length}`,
    endpoints.map((endpoint, index) => [nft`${index}`, endpoint]),
  );
}

export function udpExposures({ exposed }: Translation): Exposure[] {
  return exposed.filter(({ protocol, endpoints }) => protocol === "udp" && endpoints.length > 0);
}

/** Names the chain that counts the ICMP errors sent back to peers. It has one rule for each of `udpExposures`. */
export function bouncesChainName({ slice }: Translation): Nft {
  return nft`slice_${slice.number}_bounces`;
}

/**
 * Plans that chain. Each rule matches the packet's protocol first, because nft 1.0 parses `proto-dst` only after that.
 */
function planUnreachableCounters(translation: Translation): Chain {
  return {
    name: bouncesChainName(translation),
    rules: udpExposures(translation).map(
      ({ address, port }) =>
        nft`meta l4proto icmp ct protocol udp ct original ip daddr ${address} ct original proto-dst ${port} counter`,
    ),
  };
}

/**
 * Returns the rules that put translated traffic from a tunnel into the slice's conntrack zone. They go in the tunnel's
 * own chain, before the rule that leaves the slice's other traffic untracked.
 */
export function trackedArrivals(
  { slice, exposed, reached, source, hasServices }: Translation,
  peerSources: Nft,
  claim: Claim,
): Nft[] {
  const admit = nft`${setMark("meta", sliceMark(claim, slice))} accept`;
  const fromPeer = nft`ip saddr ${peerSources}`;
  const served = exposed.filter(({ endpoints }) => endpoints.length > 0);
  const addresses = setOf([...served.map(({ address }) => address), ...(reached.length > 0 ? [source] : [])]);
  return rules(
    ...served.map((entry) => nft`${fromPeer} ${exposedPort(entry)} ct original zone set ${slice.number} ${admit}`),
    ...reached.map(
      ({ to, protocol }) =>
        nft`${fromPeer} ip saddr ${to.host} ip daddr ${source} ${transport(protocol)} sport ${to.port} ct reply zone set ${slice.number} ${admit}`,
    ),
    nft`${fromPeer} ip daddr ${addresses} icmp type destination-unreachable ct zone set ${slice.number} ${admit}`,
    ...(hasServices ? serviceArrivals(slice).map((match) => nft`${fromPeer} ${match} ${admit}`) : []),
  );
}

/**
 * Drops new UDP flows to the `reach` ports that were not translated. A flow that arrived before its NAT rule would
 * otherwise get a conntrack entry without NAT, and never be translated.
 */
export function planUntranslatedDrop(udpPodPorts: readonly number[]): Fragment {
  return { stages: { earlyCalls: rules(nft`udp dport ${setOf(udpPodPorts)} ct state new drop`) } };
}

const planSliceServices = incremental(planServices, ({ name }) => name);

/** Plans the NAT, filter rules, routing rules and device options for all `expose` and `reach` entries. */
export function planTranslation(
  translations: readonly Translation[],
  { paths, roles, claim, network, clusterNetworks }: TranslationContext,
): Fragment {
  if (translations.length === 0) return {};
  const ours = [
    loopback,
    ...roles.wans,
    ...roles.lans,
    ...roles.attachments,
    ...roles.retired,
    ...paths.map((path) => path.device),
  ];
  const inside = setOf(clusterSources(clusterNetworks));
  const fromCluster = nft`${except(nft`iifname`, ours.map(device))} ip saddr ${inside} fib daddr type local`;
  const stages = {
    translatedArrive: [] as Nft[],
    translatedSteer: [] as Nft[],
    translatedIn: [] as Nft[],
    translatedForward: [] as Nft[],
    translatedOut: [] as Nft[],
  };
  const chains: Chain[] = [];
  const sets: NamedSet[] = [];

  for (const translation of translations) {
    const { slice, exposed, reached, source } = translation;
    const tunnels = devices(tunnelsOf(translation, paths));
    const marking = (protocol: (typeof protocols)[number]): Nft =>
      setMark("ct", translatedMark(claim, slice, protocol));
    for (const entry of exposed.filter(({ endpoints }) => endpoints.length > 0))
      stages.translatedIn.push(
        nft`iifname ${tunnels} ${exposedPort(entry)} ${marking(entry.protocol)} ${dnatTo(entry)}`,
      );
    const counters = planUnreachableCounters(translation);
    if (counters.rules.length > 0) {
      chains.push(counters);
      stages.translatedForward.push(
        nft`icmp type destination-unreachable icmp code != frag-needed oifname ${tunnels} jump ${counters.name}`,
      );
    }
    for (const { protocol, podPort, to } of reached) {
      const call = nft`${transport(protocol)} dport ${podPort} ${fromCluster}`;
      stages.translatedArrive.push(
        nft`${call} ${setMark("meta", sliceMark(claim, slice))} ct reply zone set ${slice.number}`,
      );
      stages.translatedIn.push(nft`${call} ${marking(protocol)} dnat ip to ${to.host}:${to.port}`);
    }
    if (translation.hasServices) {
      const services = planSliceServices(slice, tunnels, fromCluster, claim);
      chains.push(...services.chains);
      sets.push(...services.sets);
      for (const stage of ["translatedSteer", "translatedIn", "translatedForward", "translatedOut"] as const)
        stages[stage].push(...services.stages[stage]);
    }
    for (const protocol of protocols) {
      const isOurs = hasMark("ct", translatedMark(claim, slice, protocol));
      stages.translatedForward.push(nft`${isOurs} iifname ${tunnels} accept`, nft`${isOurs} oifname ${tunnels} accept`);
      stages.translatedOut.push(
        nft`${isOurs} oifname ${tunnels} snat ip to ${source}`,
        // Keep the source port out of `podPorts`. With the peer's own port, the reply could look like a `reach`
        // connection.
        ...sharedSources(network)
          .filter(({ address }) => familyOf(address) === 4)
          .map(
            ({ device: name, address }) =>
              nft`${isOurs} oifname ${device(name)} meta l4proto ${transport(protocol)} snat ip to ${address}:1024-${podPorts.first}`,
          ),
        nft`${isOurs} meta l4proto ${transport(protocol)} masquerade to :1024-${podPorts.first}`,
      );
    }
  }

  const clusterSide = [...network.defaultRoutes.map((route) => route.device), ...roles.lans].filter((name) =>
    network.devices.has(name),
  );
  return {
    chains,
    sets,
    stages: Object.fromEntries(Object.entries(stages).map(([stage, list]) => [stage, rules(...list)])),
    // A reverse-path check finds the route back only with that mark.
    settings: clusterSide.flatMap((name): HostSetting[] => [
      { device: name, option: "rp_filter", value: 2 },
      { device: name, option: "src_valid_mark", value: 1 },
    ]),
  };
}

/**
 * Returns the connection marks of the flows to flush when the translations change. A slice's UDP flows are flushed if
 * one of their targets has gone, because a flow stays with its target for as long as it sends. TCP to an old target
 * ends by itself, and is flushed only if the slice translates nothing any more: it would still be translated, but no
 * longer guarded.
 */
export function movedUdpFlows(before: readonly Translation[], now: readonly Translation[], claim: Claim): Mark[] {
  // Adding an endpoint needs no flush.
  const udpOf = (translation: Translation): string[] =>
    [
      ...udpExposures(translation).flatMap(({ address, port, endpoints }) =>
        endpoints.map((to) => [address, port, to]),
      ),
      ...translation.reached.filter(({ protocol }) => protocol === "udp"),
    ].map((way) => JSON.stringify(way));
  return before.flatMap((previous) => {
    const present = now.find(({ slice }) => slice.name === previous.slice.name);
    if (!present) return protocols.map((protocol) => translatedMark(claim, previous.slice, protocol));
    const kept = new Set(udpOf(present));
    const hasMoved = udpOf(previous).some((entry) => !kept.has(entry));
    return hasMoved ? translatedMark(claim, previous.slice, "udp") : [];
  });
}
