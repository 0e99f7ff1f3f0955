// Collects what IPsec's flows and the firewall's closures need to know of the rest of the site.
import type { Closures } from "../../cnf/firewall/closed.ts";
import type { Surroundings } from "../../cnf/ipsec/find-flows.ts";
import type { MultiWan } from "../../cnf/model.ts";
import type { Roles } from "../../cnf/roles.ts";
import { forwardedFamilies } from "../../cnf/routing/forwarding.ts";
import type { UsersRouting } from "../../cnf/sdewan/routes.ts";
import { distinct } from "../../native/collections/diff.ts";
import { parseAddress, prefixFrom } from "../../native/net/address.ts";
import { loopback } from "../../native/net/device-name.ts";
import type { Network } from "../../native/net/network.ts";
import type { NumberedSlice, Path } from "../slices/model.ts";
import type { Translation } from "../slices/translation.ts";
import type { Inputs } from "../sources/inputs.ts";

export function ipsecSurroundings(
  { clusterNetworks, clusterResolvers }: Inputs,
  network: Network,
  roles: Roles,
  { wans }: MultiWan,
  usersRouting: UsersRouting,
): Surroundings {
  const nextHops = [...wans.map(({ nextHop }) => nextHop), ...network.defaultRoutes.map(({ via }) => via)];
  const resolvers = clusterResolvers.map((address) => prefixFrom(address));
  const hasIpv6Wan = forwardedFamilies(wans, network).includes(6);
  return {
    roles,
    network,
    clusterNetworks: [...clusterNetworks, ...resolvers],
    resolvers,
    usersRoutes: usersRouting.routes,
    hasIpv6Wan,
    // Offline, as in `check`, there is no loopback device to ask.
    forwardsIpv6: hasIpv6Wan || network.devices.get(loopback)?.forwards.includes(6) !== false,
    nextHops: nextHops.filter((hop) => hop !== undefined),
  };
}

/** The closures that follow from the WANs' probes, the slices and their paths. */
export function trafficClosures(
  { wans }: MultiWan,
  slices: readonly NumberedSlice[],
  paths: readonly Path[],
  translations: readonly Translation[],
): Pick<Closures, "endpoints" | "tunnels" | "hasExposed"> {
  return {
    endpoints: distinct([
      ...wans.flatMap(({ tracking }) => tracking.targets.flatMap((target) => parseAddress(target) ?? [])),
      ...paths.flatMap(({ pairing }) => pairing.addresses),
    ]),
    tunnels: paths.map(({ device }) => device),
    hasExposed:
      translations.some(({ exposed, hasServices }) => hasServices || exposed.length > 0) ||
      slices.some((slice) => slice.topology?.shares.length),
  };
}
