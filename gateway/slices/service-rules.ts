// A connection to an exposed Service goes straight to an endpoint, so no packet ever has the Service's own address.
import type { FilterRule, Firewall } from "../../cnf/firewall/model.ts";
import { matches } from "../../cnf/match/evaluate.ts";
import { onlyPorts, protocolNumbers } from "../../cnf/match/match.ts";
import { termOf } from "../../cnf/match/terms.ts";
import { prefixFrom } from "../../native/net/address.ts";
import type { Path } from "./model.ts";
import type { Exposure, Translation } from "./translation.ts";

function namesTarget({ match: { destinations, destinationPorts } }: FilterRule, { target, to }: Exposure): boolean {
  const rest = { protocol: protocolNumbers.tcp, sourcePort: 0, mark: 0, connectionMark: 0, translated: false };
  const packet = target && { ...rest, source: target, destination: target, destinationPort: to.port };
  return packet !== undefined && matches({ destinations, destinationPorts }, packet);
}

/**
 * Returns the firewall with extra rules, so that each rule that names an exposed Service's address or port also matches
 * the connections that go straight to its endpoints.
 */
export function withServiceRules(
  firewall: Firewall,
  translations: readonly Translation[],
  paths: readonly Path[],
): Firewall {
  const mapped = translations.flatMap(({ slice, exposed }) => {
    const tunnels = paths.filter((path) => path.slice === slice).map(({ device }) => device);
    return exposed
      .filter(({ target, to, endpoints }) =>
        endpoints.some(({ address, port }) => address !== target || port !== to.port),
      )
      .map((entry) => ({ entry, tunnels }));
  });
  // Only the `asSent` version of a rule is copied. That is the one that matches the destination before DNAT.
  const sliceForward = firewall.sliceForward.flatMap((rule) => [
    rule,
    ...(rule.match.asSent ? mapped : []).flatMap(({ entry, tunnels }): FilterRule[] => {
      const { from = tunnels, protocols = [] } = rule.match;
      const protocol = protocolNumbers[entry.protocol];
      const match = {
        ...rule.match,
        from: from.filter((device) => tunnels.includes(device)),
        protocols: [protocol],
        destinations: [[termOf(prefixFrom(entry.address))]],
        destinationPorts: onlyPorts(entry.port),
      };
      const applies = match.from.length > 0 && !match.icmp && (protocols.length === 0 || protocols.includes(protocol));
      return applies && namesTarget(rule, entry) ? [{ ...rule, match }] : [];
    }),
  ]);
  return { ...firewall, sliceForward };
}
