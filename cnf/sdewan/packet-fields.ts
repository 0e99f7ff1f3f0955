import { hasPorts, protocolNumbers, type Match } from "../match/match.ts";

/** OpenWrt's firewall takes a rule with no protocol to be for TCP and UDP. */
export const tcpAndUdp = [protocolNumbers.tcp, protocolNumbers.udp];

/**
 * One match for the protocols that have ports, and one for the rest, where ports have no meaning. "All protocols,
 * port 80" is for TCP and UDP alone: dropping its port would open every one.
 */
export function splitByPorts(match: Match, usesPorts: boolean): Match[] {
  const { protocols = [] } = match;
  if (!usesPorts) return [match];
  if (protocols.length === 0) return [{ ...match, protocols: tcpAndUdp }];
  const portless = {
    ...match,
    protocols: protocols.filter((protocol) => !hasPorts(protocol)),
    sourcePorts: undefined,
    destinationPorts: undefined,
  };
  return [{ ...match, protocols: protocols.filter(hasPorts) }, portless].filter((part) => part.protocols.length > 0);
}
