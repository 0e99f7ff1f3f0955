// Builds netlink messages as strings. For thousands of small ones, that is several times as fast as buffers.
import { endianness } from "node:os";
import { fromBytes, toBytes, type Address, type Prefix } from "../net/address.ts";

/** The kernel's bytes, one character for each. */
export type Packed = string;

const attributeHeaderBytes = 4;
const NLA_F_NESTED = 0x8000;
const isLittleEndian = endianness() === "LE";

export function byte(value: number): Packed {
  return String.fromCharCode(value);
}

export function big16(value: number): Packed {
  return String.fromCharCode(value >> 8, value & 0xff);
}

export function big32(value: number): Packed {
  return big16(value >>> 16) + big16(value & 0xffff);
}

export function host16(value: number): Packed {
  return isLittleEndian ? String.fromCharCode(value & 0xff, value >> 8) : big16(value);
}

export function host32(value: number): Packed {
  return isLittleEndian ? host16(value & 0xffff) + host16(value >>> 16) : big32(value);
}

export function packAddress(value: Address | Prefix): Packed {
  return toBytes(value).toString("latin1");
}

export function unpackAddress(address: Packed): Address {
  return fromBytes(Buffer.from(address, "latin1"));
}

export function attribute(type: number, content: Packed): Packed {
  const length = attributeHeaderBytes + content.length;
  return host16(length) + host16(type) + content + "\0".repeat(-length & 3);
}

export function nest(type: number, content: Packed): Packed {
  return attribute(type | NLA_F_NESTED, content);
}
