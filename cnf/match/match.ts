import type { Address, Family, Prefix } from "../../native/net/address.ts";
import type { Mark } from "../../native/net/claim.ts";
import type { DeviceName } from "../../native/net/device-name.ts";

/** The mask need not be contiguous: `0.0.0.1/0.0.0.1` is every odd address. */
export interface AddressTerm {
  address: Address;
  mask: Address;
  negated: boolean;
  /** The same addresses. Undefined if the mask has holes. */
  prefix: Prefix | undefined;
}

/** Holds if any plain term does, or there is none, and no negated one does. */
export type AddressClause = readonly AddressTerm[];

export interface PortList {
  /** Sorted, and apart from each other. */
  ranges: [first: number, last: number][];
  negated: boolean;
}

export interface AddressSet {
  name: string;
  /** None holds another. */
  prefixes: Prefix[];
}

export interface IcmpKind {
  family: Family;
  type: number;
  code?: number;
}

export type MarkTest = Mark & { negated?: boolean };

export const protocolNumbers = {
  icmp: 1,
  igmp: 2,
  tcp: 6,
  udp: 17,
  dccp: 33,
  gre: 47,
  esp: 50,
  ah: 51,
  icmpv6: 58,
  sctp: 132,
  udplite: 136,
} as const;

/** Which packets a rule is for; all of its parts must hold. The kernel's rules and `explain` both come from this. */
export interface Match {
  family?: Family;
  from?: readonly DeviceName[];
  notFrom?: readonly DeviceName[];
  to?: readonly DeviceName[];
  notTo?: readonly DeviceName[];
  /** `from` or `to` stands for any managed device, so the firewall adds the tunnels to it. */
  orFromTunnel?: boolean;
  orToTunnel?: boolean;
  protocols?: readonly number[];
  sources?: readonly AddressClause[];
  destinations?: readonly AddressClause[];
  destinationSet?: AddressSet;
  sourcePorts?: PortList;
  destinationPorts?: PortList;
  /** The destinations and their ports are those before NAT. */
  asSent?: boolean;
  /** Each for its own family; a family with none is not matched. */
  icmp?: readonly IcmpKind[];
  /** Sent by this host itself. */
  fromHost?: true;
  /** Sent to one of this host's own addresses. */
  toHost?: true;
  sourceMac?: number;
  mark?: MarkTest;
  connectionMark?: MarkTest;
  /** `original` is every packet but a connection's replies. */
  connection?: "established" | "invalid" | "translated" | "original";
}

/** A match for what both match. Only the parts that `where` has are joined; it is a zone's or a device's. */
export function narrow(match: Match, where: Match): Match | undefined {
  if (match.family && where.family && match.family !== where.family) return undefined;
  return {
    ...match,
    ...where,
    family: match.family ?? where.family,
    sources: [...(match.sources ?? []), ...(where.sources ?? [])],
    destinations: [...(match.destinations ?? []), ...(where.destinations ?? [])],
  };
}

export function hasPorts(protocol: number): boolean {
  const { tcp, udp, dccp, sctp, udplite } = protocolNumbers;
  return ([tcp, udp, dccp, sctp, udplite] as number[]).includes(protocol);
}

export function onlyPorts(...ports: number[]): PortList {
  return { ranges: [...new Set(ports)].sort((one, other) => one - other).map((port) => [port, port]), negated: false };
}
