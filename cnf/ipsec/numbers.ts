import {
  firstInterfaceId,
  markWithin,
  numberWithin,
  packetMark,
  type Claim,
  type Mark,
} from "../../native/net/claim.ts";
import { limits } from "../../native/parsing/limits.ts";

/** The mark of IKE and ESP packets, which must never be routed into a tunnel. No slice or path has this value. */
export function outerMark(claim: Claim): Mark {
  return markWithin(claim.sliceMarkMask, 0x700);
}

/** Paths have these values too, but only as packet marks. */
const firstCallMark = 0x400;

/** The mark of a connection that has come out of a tunnel for the Internet, by the device with this number. */
export function callMark(claim: Claim, deviceNumber: number): Mark {
  return markWithin(claim.sliceMarkMask, firstCallMark + deviceNumber);
}

/** The mark of such a connection's answers. Pass it through `packetMark`. */
export function answerMark(claim: Claim, isRouteBased: boolean): Mark {
  return markWithin(claim.sliceMarkMask, isRouteBased ? 0x702 : 0x701);
}

/** The packet mark of a connection's answers, if its mark is a call's. */
export function answerMarkOfConnection(claim: Claim, connectionMark: number): Mark | undefined {
  const deviceNumber = numberWithin(claim.sliceMarkMask, connectionMark) - firstCallMark;
  if (deviceNumber < 0 || deviceNumber > limits.ipsecTunnels) return undefined;
  return packetMark(claim, answerMark(claim, deviceNumber > 0));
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

export function deviceNumberOf(interfaceId: number): number {
  return interfaceId - firstInterfaceId;
}

/** That of strongSwan's own device. It leaves room for ESP in UDP on a link of 1500 bytes. */
export const deviceMtu = 1400;

export const ikePorts = [500, 4500] as const;
