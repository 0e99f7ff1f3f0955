// The rules for services by name. They are the same whatever is exported or imported: addresses, ports and endpoints are
// elements of sets, which start empty and which no pass writes. `gateway/services/elements.ts` makes those.
import type { Claim } from "../../native/net/claim.ts";
import type { Chain, NamedSet } from "../../native/nftables/ruleset.ts";
import {
  anyTunnel,
  device,
  devices,
  digestOf,
  hasMark,
  nft,
  setMark,
  transport,
  type Nft,
} from "../../native/nftables/syntax.ts";
import { limits } from "../../native/parsing/limits.ts";
import type { NumberedSlice, Protocol } from "./model.ts";
import { sliceMark, translatedMark } from "./numbers.ts";
import { importPorts } from "./translation.ts";

const protocols = ["tcp", "udp"] as const;

export interface ServiceSets extends Record<Protocol, Nft> {
  /** The address, protocol and port of each export that is translated. */
  served: Nft;
  /** Those addresses alone. */
  addresses: Nft;
  /** The same three for each port of this pod that an import's Service leads to. */
  called: Nft;
  /** The address that peers see on calls to imports: as a map from the protocol, and as a set. */
  source: Nft;
  sources: Nft;
}

/**
 * Names a slice's sets. `tcp` and `udp` map an address, a port and a place to an endpoint. The names follow the slice's
 * name and not its number, so that another slice never inherits the elements.
 */
export function serviceSets(slice: string): ServiceSets {
  const prefix = nft`services_${digestOf(slice)}`;
  return {
    served: nft`${prefix}_served`,
    addresses: nft`${prefix}_addresses`,
    called: nft`${prefix}_called`,
    source: nft`${prefix}_source`,
    sources: nft`${prefix}_sources`,
    tcp: nft`${prefix}_tcp`,
    udp: nft`${prefix}_udp`,
  };
}

/** Returns the first place of a port that has `count` endpoints. No two counts share a place. */
export function firstPlace(count: number): number {
  return (count * (count - 1)) / 2;
}

/** The first of the `limits.endpoints` places of a port with session affinity. */
export const firstAffinityPlace = firstPlace(limits.endpoints + 1);

function isIn(set: Nft): Nft {
  return nft`ip daddr . meta l4proto . th dport @${set}`;
}

/** Returns the matches for what comes out of a tunnel and must be tracked, each with its conntrack zone. */
export function serviceArrivals({ name, number }: NumberedSlice): Nft[] {
  const sets = serviceSets(name);
  return [
    nft`${isIn(sets.served)} ct original zone set ${number}`,
    nft`ip daddr @${sets.addresses} icmp type destination-unreachable ct zone set ${number}`,
    // A call's endpoint may be here or at a peer, which is not known before tracking. So calls have no zone.
    nft`ip daddr @${sets.sources}`,
  ];
}

/** Returns the rule that tracks the attachment's connections to this site's own exports. */
export function attachmentArrival({ name, number }: NumberedSlice): Nft {
  return nft`${isIn(serviceSets(name).served)} ct original zone set ${number} accept`;
}

/**
 * Plans the chain that picks an endpoint. nftables cannot take a modulus from a map, so there is a rule for each
 * number of endpoints, and only the one whose places the port has finds an element. A port with none drops the packet,
 * so that the client's next attempt may find one.
 */
function planPick(slice: NumberedSlice, protocol: Protocol, claim: Claim): Chain {
  const map = serviceSets(slice.name)[protocol];
  const pick = (place: Nft): Nft =>
    nft`meta l4proto ${transport(protocol)} dnat ip addr . port to ip daddr . ${transport(protocol)} dport . ${place} map @${map}`;
  const counts = Array.from({ length: limits.endpoints }, (_, index) => index + 1);
  return {
    name: nft`slice_${slice.number}_pick_${transport(protocol)}`,
    rules: [
      nft`${setMark("ct", translatedMark(claim, slice, protocol))} ${setMark("meta", sliceMark(claim, slice))}`,
      pick(nft`jhash ip saddr mod ${limits.endpoints} seed 0x1 offset ${firstAffinityPlace}`),
      ...counts.map((count) => pick(nft`numgen random mod ${count} offset ${firstPlace(count)}`)),
      nft`drop`,
    ],
  };
}

function declareSets(sets: ServiceSets): NamedSet[] {
  const ports = nft`type ipv4_addr . inet_proto . inet_service;`;
  return [
    ...[sets.served, sets.called].map((name) => ({ name, declaration: ports })),
    ...[sets.addresses, sets.sources].map((name) => ({ name, declaration: nft`type ipv4_addr;` })),
    { name: sets.source, declaration: nft`type inet_proto : ipv4_addr;`, isMap: true },
    // One map for each protocol, because nft 1.0 cannot use a map again whose type names `th dport`.
    ...protocols.map((protocol) => {
      const endpoint = nft`ip daddr . ${transport(protocol)} dport`;
      const declaration = nft`typeof ${endpoint} . numgen random mod 2 : ${endpoint};`;
      return { name: sets[protocol], declaration, isMap: true };
    }),
  ];
}

interface ServicesPart {
  sets: NamedSet[];
  chains: Chain[];
  stages: Record<"translatedSteer" | "translatedIn" | "translatedForward" | "translatedOut", Nft[]>;
}

/** Plans a slice's sets and rules. `fromCluster` matches what the cluster's pods send to this one. */
export function planServices(slice: NumberedSlice, tunnels: Nft, fromCluster: Nft, claim: Claim): ServicesPart {
  const sets = serviceSets(slice.name);
  const picks = { tcp: planPick(slice, "tcp", claim), udp: planPick(slice, "udp", claim) };
  const toPick = nft`meta l4proto vmap { tcp : goto ${picks.tcp.name}, udp : goto ${picks.udp.name} }`;
  const fromInside = [
    ...(slice.attachment ? [nft`iifname ${device(slice.attachment)}`] : []),
    ...(slice.topology?.shares ?? []).map((share) => nft`iifname ${devices(share.devices)} ip saddr ${share.subnet}`),
  ];
  const isOurs = (protocol: Protocol): Nft => hasMark("ct", translatedMark(claim, slice, protocol));
  return {
    sets: declareSets(sets),
    chains: Object.values(picks),
    stages: {
      // No policy may send these to a WAN.
      translatedSteer: fromInside.map((from) => nft`${from} ${isIn(sets.served)} accept`),
      translatedIn: [
        ...[nft`iifname ${tunnels}`, ...fromInside].map((from) => nft`${from} ${isIn(sets.served)} ${toPick}`),
        nft`iifname ${tunnels} ip daddr @${sets.sources} drop`,
        nft`${isIn(sets.called)} ${fromCluster} ${toPick}`,
      ],
      // A caller here, and an endpoint here.
      translatedForward: protocols.map(
        (protocol) => nft`${isOurs(protocol)} iifname != ${anyTunnel} oifname != ${anyTunnel} accept`,
      ),
      translatedOut: protocols.map(
        (protocol) =>
          nft`${isOurs(protocol)} oifname ${tunnels} meta l4proto ${transport(protocol)} ct original proto-dst ${importPorts.first}-${importPorts.last} snat ip to meta l4proto map @${sets.source}`,
      ),
    },
  };
}
