// What an `allow` list means. The kernel's sets and `explain` are both made from the functions here.
import { isWithin, prefixFrom, type Address } from "../../../native/net/address.ts";
import { protocolNumbers } from "../../../cnf/match/match.ts";
import type { Permit, Topology } from "./model.ts";

/** A connection that a peer opens, by the addresses that the peer sees. */
export interface Request {
  source: Address;
  destination: Address;
  protocol: number;
  port: number;
}

/** Returns the permits that open this host, with its addresses as their destinations. */
export function gatewayPermits({ permits = [], ownAddresses }: Topology): Permit[] {
  const destinations = ownAddresses.map(({ seen }) => prefixFrom(seen));
  return permits.filter(({ opensGateway }) => opensGateway).map((permit) => ({ ...permit, destinations }));
}

/**
 * Returns the permits for what an exit otherwise refuses. A destination counts only if it lies inside such a range, so
 * that 0.0.0.0/0 opens no private network.
 */
export function listedPermits({ permits = [], exit }: Topology): Permit[] {
  return permits
    .map((permit) => ({
      ...permit,
      destinations: permit.destinations.filter((destination) => isWithin(exit?.refused ?? [], destination)),
    }))
    .filter(({ destinations }) => destinations.length > 0);
}

/** Returns the permits for all other destinations, and for pings of this host. */
export function generalPermits(topology: Topology): Permit[] {
  return [...(topology.permits ?? []), ...gatewayPermits(topology)];
}

/** Returns the permits that decide on a request, or undefined if it needs none. */
export function permitsFor(topology: Topology, request: Request, isExposed: boolean): Permit[] | undefined {
  const { permits, exit, ranges, ownAddresses } = topology;
  const { destination, protocol } = request;
  if (exit && !isWithin(ranges, destination) && isWithin(exit.refused, destination)) return listedPermits(topology);
  if (!permits) return undefined;
  const isForHost = ownAddresses.some(({ seen }) => seen === destination) && protocol !== protocolNumbers.icmp;
  return isForHost && !isExposed ? gatewayPermits(topology) : generalPermits(topology);
}

export function permitMatches({ sources, destinations, protocols, ports }: Permit, request: Request): boolean {
  return (
    isWithin(sources, request.source) &&
    isWithin(destinations, request.destination) &&
    (protocols.length === 0 || protocols.includes(request.protocol)) &&
    (ports?.some(([first, last]) => first <= request.port && request.port <= last) ?? true)
  );
}

/** Ports that share their leading bits, as a subnet's addresses do. */
export interface PortBlock {
  first: number;
  mask: number;
}

/** Returns the fewest blocks that cover the ranges. */
export function portBlocks(ranges: NonNullable<Permit["ports"]>): PortBlock[] {
  const blocks: PortBlock[] = [];
  for (const [start, last] of ranges) {
    for (let first = start, size; first <= last; first += size) {
      size = first === 0 ? 0x1_0000 : first & -first;
      while (first + size - 1 > last) size /= 2;
      blocks.push({ first, mask: 0x1_0000 - size });
    }
  }
  return blocks;
}

/** Returns how many elements the permit adds to the kernel's sets. */
export function elementCount({ sources, destinations, opensGateway, protocols, ports }: Permit): number {
  const targets = destinations.length + Number(opensGateway);
  return sources.length * targets * Math.max(1, protocols.length) * (ports ? portBlocks(ports).length : 1);
}
