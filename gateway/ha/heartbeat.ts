// The heartbeat that a site's two gateways send each other. It is authenticated, and holds nothing secret.
// A later release may add bytes before the tag.
import { createHmac, timingSafeEqual } from "node:crypto";

/** What a gateway says of itself. */
export interface Standing {
  /** Random, and new at each start of the daemon. Never 0. */
  instance: number;
  isActive: boolean;
  /** Counts the takeovers. A standby has the highest that it has heard. */
  term: number;
  /** Its guards are in place, and it is not stopping. */
  isEligible: boolean;
  /** It has the active one's keys, numbers and connections. */
  isSynced: boolean;
  /** It has lost all of its networks at some time since it last heard a standby. */
  wasCutOff: boolean;
  /** How much of the site it cannot serve. 0 is best. */
  faults: number;
  /** The instance that an active one asks to take over, or 0. */
  successor: number;
}

export interface Heartbeat extends Standing {
  /** Grows with each heartbeat. It is the sender's monotonic clock in milliseconds, or a little ahead of that. */
  counter: number;
  /** Of a heartbeat that this one answers, or 0. That proves this one to be new. */
  echoInstance: number;
  echoCounter: number;
  asksEcho: boolean;
}

const magic = Buffer.from("sgh1");
const numbers = ["instance", "counter", "term", "successor", "echoInstance", "echoCounter"] as const;
const flags = ["isActive", "isEligible", "isSynced", "wasCutOff", "asksEcho"] as const;
const numberBytes = 6;
const flagsOffset = magic.length + numbers.length * numberBytes;
const bodyBytes = flagsOffset + 2;
const tagBytes = 16;

export const instanceCount = 2 ** 47;
export const mostFaults = 0xff;

function tagOf(body: Buffer, key: Uint8Array): Buffer {
  return createHmac("sha256", key).update(body).digest().subarray(0, tagBytes);
}

export function sealHeartbeat(heartbeat: Heartbeat, key: Uint8Array): Buffer {
  const body = Buffer.alloc(bodyBytes);
  magic.copy(body);
  for (const [index, name] of numbers.entries())
    body.writeUIntBE(heartbeat[name], magic.length + index * numberBytes, numberBytes);
  body[flagsOffset] = flags.reduce((bits, name, index) => bits | (Number(heartbeat[name]) << index), 0);
  body[flagsOffset + 1] = Math.min(mostFaults, heartbeat.faults);
  return Buffer.concat([body, tagOf(body, key)]);
}

export function looksLikeHeartbeat(bytes: Buffer): boolean {
  return bytes.length >= bodyBytes + tagBytes && bytes.subarray(0, magic.length).equals(magic);
}

/** Returns undefined unless the bytes are a heartbeat that was made with this key. */
export function openHeartbeat(bytes: Buffer, key: Uint8Array): Heartbeat | undefined {
  if (!looksLikeHeartbeat(bytes)) return undefined;
  const body = bytes.subarray(0, -tagBytes);
  if (!timingSafeEqual(bytes.subarray(-tagBytes), tagOf(body, key))) return undefined;
  const number = (name: (typeof numbers)[number]): number =>
    body.readUIntBE(magic.length + numbers.indexOf(name) * numberBytes, numberBytes);
  const flag = (name: (typeof flags)[number]): boolean =>
    (body.readUInt8(flagsOffset) & (1 << flags.indexOf(name))) !== 0;
  return {
    instance: number("instance"),
    counter: number("counter"),
    term: number("term"),
    successor: number("successor"),
    echoInstance: number("echoInstance"),
    echoCounter: number("echoCounter"),
    isActive: flag("isActive"),
    isEligible: flag("isEligible"),
    isSynced: flag("isSynced"),
    wasCutOff: flag("wasCutOff"),
    asksEcho: flag("asksEcho"),
    faults: body.readUInt8(flagsOffset + 1),
  };
}
