// The filter that is in place from a host's boot until the daemon's first pass. It closes only what the daemon will
// manage.
import { closedSubnets } from "../../cnf/ipsec/guards.ts";
import { distinct } from "../../native/collections/diff.ts";
import { families, familyOf, outermost, prefixFrom, without, type Prefix } from "../../native/net/address.ts";
import { loopback, type DeviceName } from "../../native/net/device-name.ts";
import type { Chain } from "../../native/nftables/ruleset.ts";
import { device, devices, ip, nft, rules, setOf, type Nft } from "../../native/nftables/syntax.ts";
import type { Site } from "./site.ts";

/**
 * The filter's nftables table. A pod's init container makes one of this name too. The daemon deletes it once its own
 * guards are in place.
 */
export const startingTable = "slicegate-starting";

export interface StartGuard {
  devices: DeviceName[];
  subnets: Prefix[];
  chains: Chain[];
}

/**
 * Plans a filter that forwards nothing to or from the LANs and attachments, and keeps the slices' and IPsec's subnets off
 * all other devices. It includes remembered members, because at boot a device may not exist yet.
 */
export function planStartGuard({ roles, slices, closedSlices, ipsec, memory }: Site): StartGuard {
  const inside = distinct([...roles.lans, ...roles.attachments, ...memory.members.map(({ device }) => device)]);
  const nextHops = ipsec.nextHops.map((hop) => prefixFrom(hop));
  const subnets = outermost([
    ...[...slices, ...closedSlices].flatMap(({ closedRanges }) => closedRanges),
    ...closedSubnets(ipsec).flatMap((subnet) => without(subnet, nextHops)),
  ]);
  const forward: Chain = {
    name: nft`forward`,
    hook: { type: "filter", hook: "forward", priority: 0 },
    // A bridge's switched frames may come here too.
    rules: rules(
      ...inside.map((name) => nft`iifname ${device(name)} oifname ${device(name)} accept`),
      nft`iifname ${devices(inside)} drop`,
      nft`oifname ${devices(inside)} drop`,
    ),
  };
  const leave: Chain = {
    name: nft`leave`,
    hook: { type: "filter", hook: "postrouting", priority: 200 },
    rules: families.flatMap((family) => {
      const to = (all: readonly Prefix[]): Nft =>
        nft`${ip(family)} daddr ${setOf(outermost(all.filter((subnet) => familyOf(subnet) === family)))}`;
      return rules(
        nft`${to(subnets)} oifname != ${devices([loopback, ...inside])} drop`,
        ...ipsec.leftOut.map((part) => nft`${to(part.subnets)} oifname ${devices(part.closedOn)} drop`),
      );
    }),
  };
  return { devices: inside, subnets, chains: [forward, leave] };
}
