import { readU16 } from "netlink/dist/structs.js";

const headerBytes = 4;
/** The upper bits are flags. */
const typeMask = 0x3fff;

function lengthAt(bytes: Buffer, at: number): number {
  return Math.max(headerBytes, readU16.call(bytes, at));
}

/**
 * One attribute's value, among those that begin at `start`. The library's codecs make two buffers and two objects of
 * every attribute, wanted or not, which is too slow for the thousands of messages that a pass reads.
 */
export function field(bytes: Buffer | undefined, type: number, start: number = 0): Buffer | undefined {
  for (let at = start; bytes && at + headerBytes <= bytes.length;) {
    const length = lengthAt(bytes, at);
    if ((readU16.call(bytes, at + 2) & typeMask) === type) return bytes.subarray(at + headerBytes, at + length);
    at += (length + 3) & ~3;
  }
  return undefined;
}

/** Where many are wanted of a long message, this walks it once. The first of each type counts. */
export function fields(bytes: Buffer, start: number): (type: number) => Buffer | undefined {
  const places: number[] = [];
  for (let at = start; at + headerBytes <= bytes.length; at += (lengthAt(bytes, at) + 3) & ~3)
    places[readU16.call(bytes, at + 2) & typeMask] ??= at;
  return (type) => {
    const at = places[type];
    return at === undefined ? undefined : bytes.subarray(at + headerBytes, at + lengthAt(bytes, at));
  };
}

/** Without its closing NUL, and empty if it is absent. */
export function textOf(value: Buffer | undefined): string {
  return value?.toString("utf8", 0, value.length - 1) ?? "";
}
