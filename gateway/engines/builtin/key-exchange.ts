// The first message inside TLS, of key method 2. Its random bytes are for peers that cannot export keys, and go unused.
import { randomBytes } from "node:crypto";
import { bigEndian } from "../../../native/channel/messages.ts";
import type { Role } from "../../credentials/profile.ts";

const head = Buffer.from([0, 0, 0, 0, 2]);
const randomLength = { Client: 112, Server: 64 } as const;
/** What stock OpenVPN sends when it has no options to compare. */
const noOptions = "V0 UNDEF";

function counted(text: string): Buffer {
  const bytes = Buffer.from(text === "" ? "" : `${text}\0`);
  return Buffer.concat([bigEndian(bytes.length, 2), bytes]);
}

export function writeKeyExchange(sender: Role, peerInfo: string): Buffer {
  const [username, password] = ["", ""];
  return Buffer.concat([
    head,
    randomBytes(randomLength[sender]),
    ...[noOptions, username, password, peerInfo].map(counted),
  ]);
}

export function readKeyExchange(
  sender: Role,
  bytes: Buffer,
): { peerInfo: string; rest: Buffer } | "partial" | "malformed" {
  if (!head.subarray(0, bytes.length).equals(bytes.subarray(0, head.length))) return "malformed";
  let [start, end] = [0, head.length + randomLength[sender]];
  for (let field = 0; field < 4; field++) {
    if (bytes.length < end + 2) return "partial";
    [start, end] = [end + 2, end + 2 + bytes.readUInt16BE(end)];
  }
  if (bytes.length < end) return "partial";
  return { peerInfo: bytes.toString("utf8", start, end).replaceAll("\0", ""), rest: bytes.subarray(end) };
}
