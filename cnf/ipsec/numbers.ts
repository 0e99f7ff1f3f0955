import { firstInterfaceId, markWithin, type Claim, type Mark } from "../../native/net/claim.ts";

/** The mark of IKE and ESP packets, which must never be routed into a tunnel. No slice or path has this value. */
export function outerMark(claim: Claim): Mark {
  return markWithin(claim.sliceMarkMask, 0x700);
}

/** The mark of a connection that has come out of a tunnel for the Internet. Only its answers carry it as packets. */
export function answerMark(claim: Claim, isRouteBased: boolean): Mark {
  return markWithin(claim.sliceMarkMask, isRouteBased ? 0x702 : 0x701);
}

/** Has the routes to the remote subnets. */
export function subnetsTable(claim: Claim): number {
  return claim.firstTable + 900;
}

/** Leads the Internet's traffic from certain subnets to the policy-based tunnels, whose selectors tell them apart. */
export function fromSubnetsTable(claim: Claim): number {
  return claim.firstTable + 901;
}

/** Has the routes that lead the Internet's traffic from every LAN into tunnels. */
export function fromLansTable(claim: Claim): number {
  return claim.firstTable + 902;
}

/** Leads everything to the policy-based tunnels. */
export function answersTable(claim: Claim): number {
  return claim.firstTable + 903;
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
