import { align, readU16 } from "netlink/dist/structs.js";

const headerBytes = 4;
/** The upper bits are flags. */
const typeMask = 0x3fff;

/**
 * One attribute's value, among those that begin at `start`. The library's codecs make two buffers and two objects of
 * every attribute, wanted or not, which is too slow for the thousands of messages that a pass reads.
 */
export function field(bytes: Buffer | undefined, type: number, start: number = 0): Buffer | undefined {
  for (let at = start; bytes && at + headerBytes <= bytes.length;) {
    const length = Math.max(headerBytes, readU16.call(bytes, at));
    if ((readU16.call(bytes, at + 2) & typeMask) === type) return bytes.subarray(at + headerBytes, at + length);
    at += align(length);
  }
  return undefined;
}

/** Without its closing NUL, and empty if it is absent. */
export function textOf(value: Buffer | undefined): string {
  return value?.toString("utf8", 0, value.length - 1) ?? "";
}
