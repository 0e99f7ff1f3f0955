// Schemas for the parts of a match, as mwan3, the SDEWAN resources and the settings all write them.
import * as z from "zod";
import type { Family } from "../../native/net/address.ts";
import { parsedText } from "../../native/parsing/fields.ts";
import { protocolNumbers, type AddressClause, type PortList } from "./match.ts";
import { parsePorts, parseTerm } from "./terms.ts";

function words(text: string): string[] {
  return text
    .replace(/!\s+/g, "!")
    .split(/[\s,]+/)
    .filter((word) => word !== "");
}

/** A list, or words in one string, or both. */
export function listOf<Item>(expected: string, parse: (word: string) => Item | undefined): z.ZodType<Item[]> {
  const line = parsedText(expected, (text) => {
    const items = words(text).map(parse);
    return items.every((item) => item !== undefined) ? items : undefined;
  });
  return z.array(line).transform((lines) => lines.flat());
}

export const addressClause: z.ZodType<AddressClause> = listOf(
  "an address, a subnet such as 192.0.2.0/24, or an address/mask",
  parseTerm,
);

const portsExpected = "ports such as 22, 80,443 or 1024:2048";
export const ports: z.ZodType<PortList | undefined> = z
  .array(parsedText(portsExpected, (text) => parsePorts(text) && text))
  .refine((lines) => lines.length === 0 || parsePorts(lines.join()) !== undefined, { error: portsExpected })
  .transform((lines) => parsePorts(lines.join()));

const protocolNames = new Map<string, number[]>([
  ...Object.entries(protocolNumbers).map(([name, number]): [string, number[]] => [name, [number]]),
  ["ipv6-icmp", [protocolNumbers.icmpv6]],
  ["tcpudp", [protocolNumbers.tcp, protocolNumbers.udp]],
  ["all", []],
  ["any", []],
  ["0", []],
]);

/** Empty is every protocol. */
export const protocols: z.ZodType<number[]> = listOf(
  `all, tcpudp, a protocol's number or one of ${Object.keys(protocolNumbers).join(", ")}`,
  (word) =>
    protocolNames.get(word.toLowerCase()) ?? (/^\d+$/.test(word) && Number(word) < 256 ? [Number(word)] : undefined),
).transform((lists) => (lists.some((list) => list.length === 0) ? [] : [...new Set(lists.flat())]));

export function protocolName(number: number): string {
  return Object.entries(protocolNumbers).find(([, known]) => known === number)?.[0] ?? String(number);
}

export const family: z.ZodType<Family | undefined> = z
  .enum(["ipv4", "ipv6", "any", "all"])
  .transform((name) => (({ ipv4: 4, ipv6: 6, any: undefined, all: undefined }) as const)[name]);
