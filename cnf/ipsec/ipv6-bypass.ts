// A tunnel for 0.0.0.0/0 is easily taken to hold all of a LAN's Internet traffic, though IPv6 passes it.
import { problem, type Problem, type Subject } from "../../native/errors/problem.ts";
import { anyOverlap, isLinkLocal, networkOf, type Prefix } from "../../native/net/address.ts";
import { prefixesOf, type Network } from "../../native/net/network.ts";
import type { Roles } from "../roles.ts";
import type { ProtectedFlow } from "./model.ts";

/** Warns of each LAN that reaches the Internet by a tunnel over IPv4, and by a WAN over IPv6. */
export function ipv6Bypasses(
  flows: readonly ProtectedFlow[],
  subjects: readonly Subject[],
  { lans }: Roles,
  network: Network,
): Problem[] {
  const flowFrom = (prefixes: Prefix[]): ProtectedFlow | undefined =>
    flows.find(({ sources }) => sources && anyOverlap(sources, prefixes));
  return lans.flatMap((lan) => {
    const device = network.devices.get(lan);
    const ipv6 = prefixesOf(device, 6).filter((prefix) => !isLinkLocal(prefix));
    const owner = flowFrom(prefixesOf(device, 4))?.object;
    const subject = subjects.find(({ object }) => object === owner);
    if (!subject || !ipv6[0] || flowFrom(ipv6)) return [];
    const message = `It takes the Internet traffic of ${lan} only over IPv4, so that of ${networkOf(ipv6[0])} leaves by a WAN. Lead ::/0 into the tunnel too, or take IPv6 off that LAN.`;
    return problem("ipsec-overlap", subject, message);
  });
}
