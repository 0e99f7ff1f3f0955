import { contains, everything, familyOf, hostOf, type Address, type Family } from "../../native/net/address.ts";
import type { DeviceName } from "../../native/net/device-name.ts";
import { protocolNumbers, type AddressClause, type MarkTest, type Match, type PortList } from "./match.ts";
import { withIcmpv6 } from "./render.ts";
import { covers } from "./terms.ts";

/** The first packet of a connection, as far as it has got. For ICMP that is an echo request. */
export interface Packet {
  source: Address;
  destination: Address;
  protocol: number;
  sourcePort: number;
  destinationPort: number;
  from?: DeviceName;
  to?: DeviceName;
  /** It was sent to one of this host's own addresses. */
  isToHost?: boolean;
  mark: number;
  connectionMark: number;
  /** Its destination was rewritten. */
  translated: boolean;
  /** What that was before. */
  sent?: Pick<Packet, "destination" | "destinationPort">;
}

const echoRequest = { 4: 8, 6: 128 } as const;

function clauseHolds(clause: AddressClause, address: Address): boolean {
  const plain = clause.filter(({ negated }) => !negated);
  const excluded = clause.some((term) => term.negated && covers(term, address));
  return !excluded && (plain.length === 0 || plain.some((term) => covers(term, address)));
}

function portHolds(ports: PortList | undefined, port: number): boolean {
  return !ports || ports.negated !== ports.ranges.some(([first, last]) => port >= first && port <= last);
}

function isAmong(device: DeviceName | undefined, names: readonly DeviceName[]): boolean {
  return device !== undefined && names.includes(device);
}

function carries(bits: number, test: MarkTest | undefined): boolean {
  return !test || ((bits & test.mask) >>> 0 === test.value) !== (test.negated ?? false);
}

/** What `renderMatch`'s rules do in the kernel. The packet has no MAC address, so a match on one fails. */
export function matches(match: Match, packet: Packet): boolean {
  const { source, protocol } = packet;
  const { destination, destinationPort } = (match.asSent ? packet.sent : undefined) ?? packet;
  const family = familyOf(source);
  const {
    from,
    notFrom = [],
    to,
    notTo = [],
    protocols = [],
    sources = [],
    destinations = [],
    mark,
    connection,
  } = match;
  const isIcmp = protocol === (family === 4 ? protocolNumbers.icmp : protocolNumbers.icmpv6);
  return (
    (match.family ?? family) === family &&
    (!connection || connection === "original" || (connection === "translated" && packet.translated)) &&
    (!from || isAmong(packet.from, from)) &&
    (!to || isAmong(packet.to, to)) &&
    !isAmong(packet.from, notFrom) &&
    !isAmong(packet.to, notTo) &&
    (protocols.length === 0 || withIcmpv6(protocols).includes(protocol)) &&
    sources.every((clause) => clauseHolds(clause, source)) &&
    destinations.every((clause) => clauseHolds(clause, destination)) &&
    (match.destinationSet?.prefixes.some((prefix) => contains(prefix, destination)) ?? true) &&
    portHolds(match.sourcePorts, packet.sourcePort) &&
    portHolds(match.destinationPorts, destinationPort) &&
    (match.icmp?.some((kind) => isIcmp && kind.family === family && kind.type === echoRequest[family] && !kind.code) ??
      true) &&
    !(match.fromHost && packet.from) &&
    (!match.toHost || packet.isToHost === true) &&
    match.sourceMac === undefined &&
    carries(packet.mark, mark) &&
    carries(packet.connectionMark, match.connectionMark)
  );
}

/** Whether a policy rule's match leaves nothing of the family to the rules after it. */
export function isCatchAll(match: Match, family: Family): boolean {
  const { from, protocols = [], sources = [], destinations = [], destinationSet } = match;
  if ((match.family ?? family) !== family || from || destinationSet || protocols.length > 0) return false;
  const anywhere = hostOf(everything(family));
  const isEverything = (clause: AddressClause): boolean =>
    clause.every(({ negated }) => !negated) && (clause.length === 0 || clause.some(({ mask }) => mask === anywhere));
  return [...sources, ...destinations].every(isEverything);
}
