// Reads and writes the elements of sets and maps over netlink. A change takes well under a millisecond, where starting
// `nft` takes tens, and more as the table grows.
import { endianness } from "node:os";
import { setImmediate as nextTurn } from "node:timers/promises";
import type { Address } from "../net/address.ts";
import { decoder } from "../netlink/decoder.ts";
import { field } from "../netlink/fields.ts";
import { attribute, type Packed } from "../netlink/packed.ts";
import { NetlinkSocket, protocols, writeFlags, type Request } from "../netlink/socket.ts";
import { countingCommit } from "./commits.ts";
import { batch } from "./delete-table.ts";
import type { Nft } from "./syntax.ts";

/** Keys and values are packed. Each field of a concatenation fills four bytes. */
export type { Packed };

/** A set's elements have an empty value. */
export type Elements = ReadonlyMap<Packed, Packed>;

export interface SetChange {
  set: string;
  removed: Packed[];
  added: [key: Packed, value: Packed][];
}

/** The most elements of one `SetChange`'s list, as an attribute's length has 16 bits. */
const elementsPerMessage = 1000;
const NFT_MSG = { newElements: 0xa0c, getElements: 0xa0d, deleteElements: 0xa0e } as const;
const NFTA_SET_ELEM_LIST = { table: 1, set: 2, elements: 3 } as const;
const NFTA_LIST_ELEM = 1;
const NFTA_SET_ELEM = { key: 1, data: 2, expression: 7 } as const;
const NFTA_EXPR_DATA = 2;
const NFTA_COUNTER_BYTES = 1;
const NFTA_DATA_VALUE = 1;
const NLA_F_NESTED = 0x8000;
const attributeHeaderBytes = 4;
/** `struct nfgenmsg`, for the family inet. */
const header = Buffer.from([1, 0, 0, 0]);
const isLittleEndian = endianness() === "LE";

/** One field of a key or a value. `place` is what `numgen` and `jhash` give, which is in the host's byte order. */
export type Field = Address | { port: number } | { protocol: number } | { place: number };

function bytesOf(one: Field): number[] {
  if (typeof one === "string") return one.split(".").map(Number);
  if ("port" in one) return [one.port >> 8, one.port & 0xff, 0, 0];
  if ("protocol" in one) return [one.protocol, 0, 0, 0];
  const bytes = [one.place & 0xff, one.place >> 8, 0, 0];
  return isLittleEndian ? bytes : bytes.reverse();
}

/** Packs IPv4 addresses and numbers into a key or a value. A protocol that stands alone is one byte. */
export function pack(...fields: Field[]): Packed {
  const [first, second] = fields;
  if (typeof first === "object" && "protocol" in first && !second) return String.fromCharCode(first.protocol);
  return fields.reduce<Packed>((packed, one) => packed + String.fromCharCode(...bytesOf(one)), "");
}

/** Packs 32 bits in the host's byte order, as a mark has them. */
export function packWord(value: number): Packed {
  const bytes = [0, 8, 16, 24].map((shift) => (value >>> shift) & 0xff);
  return String.fromCharCode(...(isLittleEndian ? bytes : bytes.reverse()));
}

function elementAttribute(key: Packed, value: Packed = ""): string {
  const nested = (type: number, bytes: Packed): string =>
    attribute(type | NLA_F_NESTED, attribute(NFTA_DATA_VALUE, bytes));
  const content = nested(NFTA_SET_ELEM.key, key) + (value && nested(NFTA_SET_ELEM.data, value));
  return attribute(NFTA_LIST_ELEM | NLA_F_NESTED, content);
}

/** Returns a request about one set. `rest` are its further attributes. */
function bodyOf(table: string, set: string, rest: string = ""): Buffer {
  const names = attribute(NFTA_SET_ELEM_LIST.table, `${table}\0`) + attribute(NFTA_SET_ELEM_LIST.set, `${set}\0`);
  return Buffer.concat([header, Buffer.from(names + rest, "latin1")]);
}

function messagesOf(table: string, set: string, type: number, elements: string[]): Omit<Request, "operation">[] {
  const flags = type === NFT_MSG.newElements ? writeFlags.create : 0;
  return Array.from({ length: Math.ceil(elements.length / elementsPerMessage) }, (_, index) => {
    const part = elements.slice(index * elementsPerMessage, (index + 1) * elementsPerMessage).join("");
    return { type, flags, body: bodyOf(table, set, attribute(NFTA_SET_ELEM_LIST.elements | NLA_F_NESTED, part)) };
  });
}

type ElementVisitor = (key: Buffer, element: Buffer) => void;

const visitMessage = decoder((message: Buffer, visit: ElementVisitor): void => {
  const list = field(message, NFTA_SET_ELEM_LIST.elements, header.length);
  let start = 0;
  for (let item = field(list, NFTA_LIST_ELEM); item; item = field(list, NFTA_LIST_ELEM, start)) {
    start += attributeHeaderBytes + item.length;
    const key = field(field(item, NFTA_SET_ELEM.key), NFTA_DATA_VALUE);
    if (key) visit(key, item);
  }
});

/** Lists a set a part at a time, and lets other work run in between. Throws a KernelError if there is none. */
async function visitElements(socket: NetlinkSocket, table: string, set: string, visit: ElementVisitor): Promise<void> {
  const request = { operation: `list the set ${set}`, type: NFT_MSG.getElements, body: bodyOf(table, set) };
  for (const part of socket.dumpInParts(request)) {
    for (const message of part) visitMessage(message, visit);
    await nextTurn();
  }
}

/** As `visitElements`, for a set whose elements have counters. A set that grows meanwhile may list a key twice. */
export function visitElementBytes(
  socket: NetlinkSocket,
  table: string,
  set: Nft,
  visit: (key: Buffer, bytes: number) => void,
): Promise<void> {
  return visitElements(socket, table, set.toString(), (key, element) => {
    const counter = field(field(element, NFTA_SET_ELEM.expression), NFTA_EXPR_DATA);
    visit(key, Number(field(counter, NFTA_COUNTER_BYTES)?.readBigUInt64BE() ?? 0));
  });
}

/** Keeps one socket open, because closing one waits until the kernel has freed what its transactions removed. */
export class ElementSocket {
  private socket: NetlinkSocket | undefined;

  /** Lists a set, as `visitElements` does. */
  async list(table: string, set: string): Promise<Map<Packed, Packed>> {
    const elements = new Map<Packed, Packed>();
    await this.using((socket) =>
      visitElements(socket, table, set, (key, element) => {
        const value = field(field(element, NFTA_SET_ELEM.data), NFTA_DATA_VALUE);
        elements.set(key.toString("latin1"), value?.toString("latin1") ?? "");
      }),
    );
    return elements;
  }

  /** Applies the changes as one transaction, of at most about 4,000 elements. A changed value is in both lists. */
  write(table: string, changes: readonly SetChange[]): Promise<void> {
    const requests = changes.flatMap(({ set, removed, added }) => [
      ...messagesOf(
        table,
        set,
        NFT_MSG.deleteElements,
        removed.map((key) => elementAttribute(key)),
      ),
      ...messagesOf(
        table,
        set,
        NFT_MSG.newElements,
        added.map(([key, value]) => elementAttribute(key, value)),
      ),
    ]);
    return countingCommit(() =>
      this.using(async (socket) => {
        socket.transact(`change the elements of ${changes[0]?.set ?? "a set"}`, batch, requests);
        // The transaction's events must be read while it counts as running, or it would pass for another program's.
        await nextTurn();
        await nextTurn();
      }),
    );
  }

  close(): void {
    this.socket?.close();
    this.socket = undefined;
  }

  /** After an error the socket may be in the middle of a listing, so it is not used again. */
  private async using(work: (socket: NetlinkSocket) => Promise<void>): Promise<void> {
    try {
      await work((this.socket ??= new NetlinkSocket(protocols.netfilter)));
    } catch (error) {
      this.close();
      throw error;
    }
  }
}
