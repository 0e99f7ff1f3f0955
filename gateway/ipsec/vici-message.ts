// The wire format of VICI, strongSwan's control protocol. Its README in strongSwan's sources is the specification.
import { Failure } from "../../native/errors/failure.ts";

/** What is sent. A key whose value is undefined is left out. */
export interface Request {
  readonly [key: string]: string | number | Buffer | readonly string[] | Request | undefined;
}

/** What is received. All the values that we ask for are text. */
export type Section = Map<string, string | string[] | Section>;

export const packetTypes = {
  request: 0,
  response: 1,
  unknownCommand: 2,
  register: 3,
  confirm: 5,
  unknownEvent: 6,
  event: 7,
} as const;
const elements = { section: 1, sectionEnd: 2, keyValue: 3, list: 4, item: 5, listEnd: 6 } as const;

export interface Packet {
  type: number;
  /** Of an event. */
  name?: string;
  message: Section;
}

/** strongSwan refused a request, or the connection to it is broken. */
export class ViciError extends Failure {}

function withLength(lengthBytes: number, value: string | number | Buffer): Buffer {
  const bytes = Buffer.isBuffer(value) ? value : Buffer.from(String(value));
  if (bytes.length >= 256 ** lengthBytes) throw new ViciError(`a name or value of ${bytes.length} bytes is too long`);
  const length = Buffer.alloc(lengthBytes);
  length.writeUIntBE(bytes.length, 0, lengthBytes);
  return Buffer.concat([length, bytes]);
}

function isList(value: Request | readonly string[]): value is readonly string[] {
  return Array.isArray(value);
}

function encodeElements(request: Request): Buffer[] {
  return Object.entries(request).flatMap(([key, value]) => {
    if (value === undefined) return [];
    const name = withLength(1, key);
    if (typeof value !== "object" || Buffer.isBuffer(value))
      return [Buffer.of(elements.keyValue), name, withLength(2, value)];
    if (!isList(value))
      return [Buffer.of(elements.section), name, ...encodeElements(value), Buffer.of(elements.sectionEnd)];
    const items = value.flatMap((item) => [Buffer.of(elements.item), withLength(2, item)]);
    return [Buffer.of(elements.list), name, ...items, Buffer.of(elements.listEnd)];
  });
}

/** Returns a named packet, with its length in front. */
export function encodePacket(type: number, name: string, request: Request = {}): Buffer {
  return withLength(4, Buffer.concat([Buffer.of(type), withLength(1, name), ...encodeElements(request)]));
}

/** Reads a packet that has no length in front. Throws a ViciError if it is malformed. */
export function decodePacket(bytes: Buffer): Packet {
  let offset = 0;
  const take = (count: number): Buffer => {
    if (offset + count > bytes.length) throw new ViciError("strongSwan sent a message that is cut short");
    offset += count;
    return bytes.subarray(offset - count, offset);
  };
  const byte = (): number => take(1).readUInt8();
  const name = (): string => take(byte()).toString();
  const value = (): string => take(take(2).readUInt16BE()).toString();
  const list = (): string[] => {
    const items: string[] = [];
    while (byte() === elements.item) items.push(value());
    return items;
  };
  const section = (): Section => {
    const result: Section = new Map();
    while (offset < bytes.length) {
      const element = byte();
      if (element === elements.sectionEnd) break;
      else if (element === elements.keyValue) result.set(name(), value());
      else if (element === elements.list) result.set(name(), list());
      else if (element === elements.section) result.set(name(), section());
      else throw new ViciError(`strongSwan sent the unknown element ${element}`);
    }
    return result;
  };
  const type = byte();
  return { type, name: type === packetTypes.event ? name() : undefined, message: section() };
}

export function textIn(section: Section, key: string): string | undefined {
  const value = section.get(key);
  return typeof value === "string" ? value : undefined;
}

export function listIn(section: Section, key: string): string[] {
  const value = section.get(key);
  return Array.isArray(value) ? value : [];
}

export function sectionIn(section: Section, key: string): Section {
  const value = section.get(key);
  return value instanceof Map ? value : (new Map() as Section);
}

/** Returns the subsections, each with its name. */
export function sectionsOf(section: Section): [string, Section][] {
  return [...section].filter((entry): entry is [string, Section] => entry[1] instanceof Map);
}
