// Turns a query's bytes into a response's. Anyone on a LAN can send these, so nothing in a query is believed.
import dnsPacket, { type Answer, type DecodedPacket, type OptAnswer, type Packet, type Question } from "dns-packet";
import type { Address } from "../../native/net/address.ts";
import { toNumber } from "../services/ranges.ts";
import type { Reply } from "./zones.ts";

export const responseCodes = {
  NOERROR: 0,
  FORMERR: 1,
  SERVFAIL: 2,
  NXDOMAIN: 3,
  NOTIMP: 4,
  REFUSED: 5,
  BADVERS: 16,
} as const;
export type ResponseCode = keyof typeof responseCodes;

export interface Response {
  code: ResponseCode;
  bytes: Buffer;
}

export const sizes = {
  header: 12,
  /** A longer query is refused. No resolver sends one, even with padding. */
  query: 1232,
  plainUdp: 512,
  /** The size that passes every path unfragmented. */
  extendedUdp: 1232,
  tcp: 65_535,
} as const;

const flagBits = { response: 0x8000, opcode: 0x7800 } as const;
/** A question's type and class, and the name's first length and final zero. */
const questionOverheadBytes = 6;
const answerCountAt = 6;
const addressRecord = {
  /** The pointer to the question's name, the type A, the class IN, the TTL, the address's length and the address. */
  template: Buffer.from(["c00c", "0001", "0001", "00000000", "0004", "00000000"].join(""), "hex"),
  ttlAt: 6,
  addressAt: 12,
} as const;

/** A response with no question, for a query that cannot be understood. */
function bare(query: Buffer, code: ResponseCode): Response {
  const bytes = Buffer.alloc(sizes.header);
  query.copy(bytes, 0, 0, 2);
  const kept = query.readUInt16BE(2) & (flagBits.opcode | dnsPacket.RECURSION_DESIRED);
  bytes.writeUInt16BE(flagBits.response | kept | responseCodes[code], 2);
  return { code, bytes };
}

/** The counts are checked first, so that a query cannot make the decoder work through many records. */
function decodeQuery(query: Buffer): DecodedPacket | undefined {
  const isPlain = query.readUInt16BE(4) === 1 && query.readUInt32BE(6) === 0 && query.readUInt16BE(10) <= 2;
  try {
    return isPlain && query.length <= sizes.query ? dnsPacket.decode(query) : undefined;
  } catch {
    return undefined;
  }
}

/** Whether the name's text stands for just the labels that were sent. One with a dot inside a label would not. */
function isFaithful(name: string, query: Buffer): boolean {
  if (!/^[!-~]+$/.test(name) || query.length < sizes.header + name.length + questionOverheadBytes - 1) return false;
  let at = sizes.header;
  for (const label of name === "." ? [] : name.split(".")) {
    if (label === "" || query[at] !== label.length) return false;
    at += label.length + 1;
  }
  return query[at] === 0;
}

/**
 * Encodes a record of the name that was asked. An A record points to the question for its name (RFC 1035, 4.1.4), which
 * dns-packet cannot do. With the name written out, 512 bytes would hold only about eight addresses.
 */
function encodeAnswer(answer: Answer): Buffer {
  if (answer.type !== "A") return dnsPacket.encode({ answers: [answer] }).subarray(sizes.header);
  const bytes = Buffer.from(addressRecord.template);
  bytes.writeUInt32BE(answer.ttl ?? 0, addressRecord.ttlAt);
  bytes.writeUInt32BE(toNumber(answer.data as Address), addressRecord.addressAt);
  return bytes;
}

/** Encodes as many answers as fit. If that is not all, the client is told to ask again over TCP. */
function encodeWithin(
  packet: Packet & { flags: number; questions: Question[]; answers: Answer[] },
  mostBytes: number,
  isStream: boolean,
): Buffer {
  const records = packet.answers.map(encodeAnswer);
  let others = dnsPacket.encode({ ...packet, answers: [] });
  let room = mostBytes - others.length;
  const count = records.findIndex(({ length }) => (room -= length) < 0);
  if (room < 0) {
    const flags = packet.flags | (isStream ? 0 : dnsPacket.TRUNCATED_RESPONSE);
    others = dnsPacket.encode({ ...packet, flags, answers: [], authorities: [] });
    records.length = Math.max(0, count);
  }
  if (records.length === 0) return others;
  others.writeUInt16BE(records.length, answerCountAt);
  const questionEnd = sizes.header + (packet.questions[0]?.name.length ?? 0) + questionOverheadBytes;
  return Buffer.concat([others.subarray(0, questionEnd), ...records, others.subarray(questionEnd)]);
}

/**
 * Returns the response to a query, or undefined if it deserves none: a response is never answered, or two servers
 * could be set on each other. It never recurses, and never throws.
 */
export function respond(
  query: Buffer,
  isStream: boolean,
  lookUp: (name: string, type: string) => Reply,
): Response | undefined {
  if (query.length < sizes.header || query.readUInt16BE(2) & flagBits.response) return undefined;
  if (query.readUInt16BE(2) & flagBits.opcode) return bare(query, "NOTIMP");
  const { id, flags = 0, questions = [], additionals = [] } = decodeQuery(query) ?? {};
  const [question] = questions;
  const [extension, second] = additionals.filter((record): record is OptAnswer => record.type === "OPT");
  if (!question || second) return bare(query, "FORMERR");
  if (question.class !== "IN" || !isFaithful(question.name, query)) return bare(query, "REFUSED");

  const refusal = (code: ResponseCode): Omit<Reply, "code"> & { code: ResponseCode } => ({
    code,
    answers: [],
    authorities: [],
  });
  const isTransfer = ["AXFR", "IXFR"].includes(question.type);
  const refused = extension?.ednsVersion ? refusal("BADVERS") : isTransfer ? refusal("REFUSED") : undefined;
  const { code, answers, authorities } = refused ?? lookUp(question.name, question.type);
  const number = responseCodes[code];
  const authority = ["NOERROR", "NXDOMAIN"].includes(code) ? dnsPacket.AUTHORITATIVE_ANSWER : 0;
  const own = { type: "OPT", name: ".", udpPayloadSize: sizes.extendedUdp, extendedRcode: number >> 4 } as OptAnswer;
  const packet = {
    id,
    type: "response" as const,
    flags: (flags & dnsPacket.RECURSION_DESIRED) | authority | (number & 0xf),
    questions,
    answers,
    authorities,
    additionals: extension ? [own] : [],
  };
  const udpBytes = Math.min(sizes.extendedUdp, Math.max(sizes.plainUdp, extension?.udpPayloadSize ?? 0));
  return { code, bytes: encodeWithin(packet, isStream ? sizes.tcp : udpBytes, isStream) };
}
