import { firstInterfaceId, markWithin, type Claim, type Mark } from "../../native/net/claim.ts";

/** The mark of IKE and ESP packets, which must never be routed into a tunnel. No slice or path has this value. */
export function outerMark(claim: Claim): Mark {
  return markWithin(claim.sliceMarkMask, 0x700);
}

/** Has the routes to the remote subnets. */
export function subnetsTable(claim: Claim): number {
  return claim.firstTable + 900;
}

/** Has the default route of the tunnels that take all of some sources' traffic. */
export function fullTunnelTable(claim: Claim): number {
  return claim.firstTable + 901;
}

/** Where strongSwan puts the routes that it cannot be kept from making. Its rule comes after the main table's. */
export function charonRouting(claim: Claim): { table: number; priority: number } {
  return { table: claim.firstTable + 999, priority: 40_000 };
}

/** 0 is the policy-based tunnels' device. */
export function interfaceIdOf(deviceNumber: number): number {
  return firstInterfaceId + deviceNumber;
}

/** That of strongSwan's own device. It leaves room for ESP in UDP on a link of 1500 bytes. */
export const deviceMtu = 1400;

export const ikePorts = [500, 4500] as const;
