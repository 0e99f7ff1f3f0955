// A routing daemon can change tens of thousands of routes a second. This has the kernel drop those events unread.
import { endianness } from "node:os";
import { MessageType } from "netlink/dist/rt/structs.js";
import { putU16, putU32 } from "netlink/dist/structs.js";
import { claimedTables, type Claim } from "../net/claim.ts";
import { mainTable } from "../net/routing.ts";

const codes = {
  loadByte: 0x30,
  shiftLeft: 0x64,
  keepAside: 0x07,
  orWithKept: 0x4c,
  subtract: 0x14,
  and: 0x54,
  ifEqual: 0x15,
  ifAtLeast: 0x35,
  verdict: 0x06,
} as const;

/** Of a route message. `table` has only 8 bits, and so each message's first attribute repeats it with 32. */
const offsets = { type: 4, destinationLength: 17, table: 20, protocol: 21, wideTable: 32 } as const;

/** A jump skips this many instructions. */
function instruction(code: number, operand: number = 0, ifSo: number = 0, ifNot: number = 0): Buffer {
  return Buffer.concat([putU16(code), Buffer.from([ifSo, ifNot]), putU32(operand)]);
}

/**
 * Returns the offset of one byte of a field in host order, where weight 0 is the least significant. BPF's wider loads
 * assume network order.
 */
function byteAt(offset: number, bytes: number, weight: number): number {
  return offset + (endianness() === "LE" ? weight : bytes - 1 - weight);
}

/**
 * Returns a BPF filter that drops route events, except those with our protocol, in our tables, or for a default route
 * in the main table. Other events pass.
 */
export function routeEventFilter({ routeProtocol, firstTable }: Claim): Buffer {
  const pass = instruction(codes.verdict, 0xffff_ffff);
  const drop = instruction(codes.verdict, 0);
  return Buffer.concat([
    instruction(codes.loadByte, byteAt(offsets.type, 2, 0)),
    instruction(codes.ifEqual, MessageType.NEWROUTE, 2),
    instruction(codes.ifEqual, MessageType.DELROUTE, 1),
    pass,

    instruction(codes.loadByte, offsets.protocol),
    instruction(codes.ifEqual, routeProtocol, 0, 1),
    pass,

    instruction(codes.loadByte, offsets.destinationLength),
    instruction(codes.ifEqual, 0, 0, 3),
    instruction(codes.loadByte, offsets.table),
    instruction(codes.ifEqual, mainTable, 0, 1),
    pass,

    // A route that replaces one of ours has its own protocol, and no event tells of the one that went.
    // The table's low 16 bits are enough: a false match only costs a pass.
    instruction(codes.loadByte, byteAt(offsets.wideTable, 4, 1)),
    instruction(codes.shiftLeft, 8),
    instruction(codes.keepAside),
    instruction(codes.loadByte, byteAt(offsets.wideTable, 4, 0)),
    instruction(codes.orWithKept),
    instruction(codes.subtract, firstTable),
    instruction(codes.and, 0xffff),
    instruction(codes.ifAtLeast, claimedTables, 1),
    pass,
    drop,
  ]);
}
