// Lets a LAN reach a port forward by the WAN's address, which OpenWrt calls reflection.
import { distinct } from "../../native/collections/diff.ts";
import { contains, lengthOf, prefixFrom } from "../../native/net/address.ts";
import type { DeviceName } from "../../native/net/device-name.ts";
import { prefixesOf, type Network } from "../../native/net/network.ts";
import type { AddressClause, AddressTerm } from "../match/match.ts";
import { termOf } from "../match/terms.ts";
import type { Wan } from "../model.ts";
import type { Roles } from "../roles.ts";
import { addressesOf } from "../routing/wans.ts";
import type { NatRule, UserFirewall } from "./model.ts";

const reason = "a forward from a LAN";

function isOneAddress(term: AddressTerm): boolean {
  return !term.negated && lengthOf(term.prefix ?? prefixFrom(term.address, 0)) === lengthOf(term.address);
}

/** A forward that names its own addresses may name one that a router before the WAN maps to it. */
function publicAddresses({ match }: NatRule, wans: readonly Wan[], network: Network): AddressClause {
  const named = match.destinations?.find((clause) => clause.length > 0 && clause.every(isOneAddress));
  const own = wans.filter(({ device }) => match.from?.includes(device)).flatMap((wan) => addressesOf(wan, network));
  return named ?? own.map((address) => termOf(prefixFrom(address)));
}

/** A LAN whose zone refuses by default gets only the forwards that lead into that same LAN. */
function mayUse(lan: DeviceName, { address }: NatRule, user: UserFirewall, network: Network): boolean {
  const policies = address ? user.forwardPolicies : user.inputPolicies;
  const isRefused = policies.some(({ match, verdict }) => verdict !== "accept" && match.from?.includes(lan));
  return (
    !isRefused || (address !== undefined && prefixesOf(network.devices.get(lan)).some((own) => contains(own, address)))
  );
}

/** A forward with no `src` takes a LAN's calls as it is. If its server is on that LAN, the replies must come back here. */
function sameLanRules({ lans }: Roles, user: UserFirewall, network: Network): NatRule[] {
  const servers = distinct(user.destinationNat.flatMap(({ match, address }) => (match.from ? [] : (address ?? []))));
  return lans.flatMap((lan): NatRule[] => {
    const prefixes = prefixesOf(network.devices.get(lan));
    const own = servers.filter((server) => prefixes.some((prefix) => contains(prefix, server)));
    if (own.length === 0) return [];
    const destinations = [own.map((server) => termOf(prefixFrom(server)))];
    return [{ match: { from: [lan], to: [lan], connection: "translated", destinations }, type: "masquerade", reason }];
  });
}

export function hairpinRules(
  roles: Roles,
  wans: readonly Wan[],
  user: UserFirewall,
  network: Network,
): { destinationNat: NatRule[]; sourceNat: NatRule[] } {
  const reflected = user.destinationNat.flatMap((rule) => {
    const { from = [], destinations = [] } = rule.match;
    if (!from.some((name) => roles.wans.includes(name))) return [];
    const lans = roles.lans.filter((lan) => !from.includes(lan) && mayUse(lan, rule, user, network));
    const addresses = publicAddresses(rule, wans, network);
    if (lans.length === 0 || addresses.length === 0) return [];
    return {
      addresses,
      rule: { ...rule, match: { ...rule.match, from: lans, destinations: [...destinations, addresses] } },
    };
  });
  const sameLan = sameLanRules(roles, user, network);
  if (reflected.length === 0) return { destinationNat: [], sourceNat: sameLan };
  const addresses = distinct(
    reflected.flatMap((one) => one.addresses),
    ({ address }) => address,
  );
  const isReflected = { connection: "translated", asSent: true, destinations: [addresses] } as const;
  // The replies must come back through this host: from the caller's own LAN, and from a pod's cluster.
  const ways = [
    ...roles.lans.map((lan) => ({ from: [lan], to: [lan] })),
    { from: roles.lans.filter((lan) => roles.annotated.includes(lan)), notTo: [...roles.wans, ...roles.lans] },
  ];
  return {
    destinationNat: reflected.map(({ rule }) => rule),
    sourceNat: [
      ...ways.map((way): NatRule => ({ match: { ...way, ...isReflected }, type: "masquerade", reason })),
      ...sameLan,
    ],
  };
}
