// Reads and writes the elements of sets and maps over netlink. A change takes well under a millisecond, where starting
// `nft` takes tens, and more as the table grows.
import { endianness } from "node:os";
import { setImmediate as nextTurn } from "node:timers/promises";
import type { Address } from "../net/address.ts";
import { decoder } from "../netlink/decoder.ts";
import { field, textOf } from "../netlink/fields.ts";
import { attribute, big32, type Packed } from "../netlink/packed.ts";
import { NetlinkSocket, protocols, writeFlags, type Request } from "../netlink/socket.ts";
import { countingCommit } from "./commits.ts";
import { batch, familyHeaders, type TableFamily } from "./delete-table.ts";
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

export interface TimedElement {
  key: Packed;
  remainingMs: number;
}

/** The most elements of one `SetChange`'s list, as an attribute's length has 16 bits. */
const elementsPerMessage = 1000;
const NFT_MSG = { getSet: 0xa0a, newElements: 0xa0c, getElements: 0xa0d, deleteElements: 0xa0e } as const;
const NFTA_SET_ELEM_LIST = { table: 1, set: 2, elements: 3 } as const;
const NFTA_LIST_ELEM = 1;
const NFTA_SET_NAME = 2;
const NFTA_SET_ELEM = { key: 1, data: 2, timeout: 4, expiration: 5, expression: 7 } as const;
const NFTA_EXPR_DATA = 2;
const NFTA_COUNTER_BYTES = 1;
const NFTA_DATA_VALUE = 1;
const NLA_F_NESTED = 0x8000;
const attributeHeaderBytes = 4;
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

function elementAttribute(key: Packed, value: Packed = "", timeoutMs: number = 0): string {
  const nested = (type: number, bytes: Packed): string =>
    attribute(type | NLA_F_NESTED, attribute(NFTA_DATA_VALUE, bytes));
  const content = nested(NFTA_SET_ELEM.key, key) + (value && nested(NFTA_SET_ELEM.data, value));
  const timeout = timeoutMs > 0 ? attribute(NFTA_SET_ELEM.timeout, big32(timeoutMs / 2 ** 32) + big32(timeoutMs)) : "";
  return attribute(NFTA_LIST_ELEM | NLA_F_NESTED, content + timeout);
}

/** Returns a request about one set. `rest` are its further attributes. */
function bodyOf(family: TableFamily, table: string, set: string, rest: string = ""): Buffer {
  const names = attribute(NFTA_SET_ELEM_LIST.table, `${table}\0`) + attribute(NFTA_SET_ELEM_LIST.set, `${set}\0`);
  return Buffer.concat([familyHeaders[family], Buffer.from(names + rest, "latin1")]);
}

function messagesOf(
  family: TableFamily,
  table: string,
  set: string,
  type: number,
  elements: string[],
): Omit<Request, "operation">[] {
  const flags = type === NFT_MSG.newElements ? writeFlags.create : 0;
  return Array.from({ length: Math.ceil(elements.length / elementsPerMessage) }, (_, index) => {
    const part = elements.slice(index * elementsPerMessage, (index + 1) * elementsPerMessage).join("");
    return {
      type,
      flags,
      body: bodyOf(family, table, set, attribute(NFTA_SET_ELEM_LIST.elements | NLA_F_NESTED, part)),
    };
  });
}

type ElementVisitor = (key: Buffer, element: Buffer) => void;

const visitMessage = decoder((message: Buffer, visit: ElementVisitor): void => {
  const list = field(message, NFTA_SET_ELEM_LIST.elements, familyHeaders.inet.length);
  let start = 0;
  for (let item = field(list, NFTA_LIST_ELEM); item; item = field(list, NFTA_LIST_ELEM, start)) {
    start += attributeHeaderBytes + item.length;
    const key = field(field(item, NFTA_SET_ELEM.key), NFTA_DATA_VALUE);
    if (key) visit(key, item);
  }
});

/** Lists a set a part at a time, and lets other work run in between. Throws a KernelError if there is none. */
async function visitElements(
  socket: NetlinkSocket,
  family: TableFamily,
  table: string,
  set: string,
  visit: ElementVisitor,
): Promise<void> {
  const request = {
    operation: `list the set ${set}`,
    type: NFT_MSG.getElements,
    body: bodyOf(family, table, set),
  };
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
  return visitElements(socket, "inet", table, set.toString(), (key, element) => {
    const counter = field(field(element, NFTA_SET_ELEM.expression), NFTA_EXPR_DATA);
    visit(key, Number(field(counter, NFTA_COUNTER_BYTES)?.readBigUInt64BE() ?? 0));
  });
}

/** Keeps one socket open, because closing one waits until the kernel has freed what its transactions removed. */
export class ElementSocket {
  private socket: NetlinkSocket | undefined;

  constructor(private readonly family: TableFamily = "inet") {}

  /** Lists a set, as `visitElements` does. */
  async list(table: string, set: string): Promise<Map<Packed, Packed>> {
    const elements = new Map<Packed, Packed>();
    await this.using((socket) =>
      visitElements(socket, this.family, table, set, (key, element) => {
        const value = field(field(element, NFTA_SET_ELEM.data), NFTA_DATA_VALUE);
        elements.set(key.toString("latin1"), value?.toString("latin1") ?? "");
      }),
    );
    return elements;
  }

  async setNames(table: string): Promise<string[]> {
    const body = [familyHeaders[this.family], Buffer.from(attribute(NFTA_SET_ELEM_LIST.table, `${table}\0`), "latin1")];
    const names: string[] = [];
    await this.using(async (socket) => {
      for (const part of socket.dumpInParts({ operation: "list the sets", type: NFT_MSG.getSet, body })) {
        names.push(...part.map((set) => textOf(field(set, NFTA_SET_NAME, familyHeaders.inet.length))));
        await nextTurn();
      }
    });
    return names;
  }

  /** Lists those of a set's elements that expire. */
  async listTimed(table: string, set: string): Promise<TimedElement[]> {
    const elements: TimedElement[] = [];
    await this.using((socket) =>
      visitElements(socket, this.family, table, set, (key, element) => {
        const remainingMs = Number(field(element, NFTA_SET_ELEM.expiration)?.readBigUInt64BE() ?? 0);
        if (remainingMs > 0) elements.push({ key: key.toString("latin1"), remainingMs });
      }),
    );
    return elements;
  }

  /** Adds elements that expire, as one transaction. With `replaces`, it empties the set first. */
  writeTimed(table: string, set: string, elements: readonly TimedElement[], replaces: boolean): Promise<void> {
    const flush = { type: NFT_MSG.deleteElements, body: bodyOf(this.family, table, set) };
    const added = elements.map(({ key, remainingMs }) => elementAttribute(key, "", remainingMs));
    const additions = messagesOf(this.family, table, set, NFT_MSG.newElements, added);
    return this.commit(set, replaces ? [flush, ...additions] : additions);
  }

  /** Applies the changes as one transaction, of at most about 4,000 elements. A changed value is in both lists. */
  write(table: string, changes: readonly SetChange[]): Promise<void> {
    const requests = changes.flatMap(({ set, removed, added }) => [
      ...messagesOf(
        this.family,
        table,
        set,
        NFT_MSG.deleteElements,
        removed.map((key) => elementAttribute(key)),
      ),
      ...messagesOf(
        this.family,
        table,
        set,
        NFT_MSG.newElements,
        added.map(([key, value]) => elementAttribute(key, value)),
      ),
    ]);
    return this.commit(changes[0]?.set ?? "a set", requests);
  }

  close(): void {
    this.socket?.close();
    this.socket = undefined;
  }

  private commit(set: string, requests: readonly Omit<Request, "operation">[]): Promise<void> {
    return countingCommit(() =>
      this.using(async (socket) => {
        socket.transact(`change the elements of ${set}`, batch, requests);
        // The transaction's events must be read while it counts as running, or it would pass for another program's.
        await nextTurn();
        await nextTurn();
      }),
    );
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
