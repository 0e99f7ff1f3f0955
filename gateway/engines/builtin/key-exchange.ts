// OpenVPN's key method 2 message, which is the first that each end sends inside TLS:
//
//   0 (4 bytes) | key method (1) | random bytes | options | username | password | peer info
//
// The last four are strings, each with its length (2) before it and a NUL at its end. The random bytes feed OpenVPN's
// older key derivation. We never use them, as our keys come from the TLS exporter.
import { randomBytes } from "node:crypto";
import { bigEndian } from "../../../native/channel/messages.ts";
import type { Role } from "../../credentials/profile.ts";

const header = Buffer.from([0, 0, 0, 0, 2]);
const randomLength = { Client: 112, Server: 64 } as const;
/** What stock OpenVPN sends when it has no options to compare. */
const noOptions = "V0 UNDEF";

function encodeString(text: string): Buffer {
  const bytes = Buffer.from(text === "" ? "" : `${text}\0`);
  return Buffer.concat([bigEndian(bytes.length, 2), bytes]);
}

export function writeKeyExchange(sender: Role, peerInfo: string): Buffer {
  const username = "";
  const password = "";
  return Buffer.concat([
    header,
    randomBytes(randomLength[sender]),
    ...[noOptions, username, password, peerInfo].map(encodeString),
  ]);
}

/** Parses the message at the start of `bytes`, and returns what follows as `rest`. "partial" means that more must come. */
export function readKeyExchange(
  sender: Role,
  bytes: Buffer,
): { peerInfo: string; rest: Buffer } | "partial" | "malformed" {
  if (!header.subarray(0, bytes.length).equals(bytes.subarray(0, header.length))) return "malformed";
  // After the loop, these bound the last string, which is the peer info.
  let start = 0;
  let end = header.length + randomLength[sender];
  for (let field = 0; field < 4; field++) {
    if (bytes.length < end + 2) return "partial";
    start = end + 2;
    end = start + bytes.readUInt16BE(end);
  }
  if (bytes.length < end) return "partial";
  return { peerInfo: bytes.toString("utf8", start, end).replaceAll("\0", ""), rest: bytes.subarray(end) };
}
