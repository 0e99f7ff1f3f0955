// There is no IPsec here. What its resources would protect is found, so that it is not sent in clear text instead.
import * as z from "zod";
import type { Problem } from "../../native/errors/problem.ts";
import {
  networkOf,
  parseAddress,
  parsePrefix,
  prefixFrom,
  type Address,
  type Prefix,
} from "../../native/net/address.ts";
import { forgivingObjects } from "../../native/parsing/conform.ts";
import { problemAt, type Origin } from "../../native/parsing/origin.ts";
import { specsOf, type SdewanReader } from "./reader.ts";

export interface UnprotectedSubnets {
  /** The resource. */
  reason: string;
  subnets: Prefix[];
  /** The tunnel's far end, if it is given as an address. */
  endpoints: Address[];
}

const words = z
  .array(z.string().optional())
  .default([])
  .transform((lines) => lines.flatMap((line) => line?.split(/[\s,]+/) ?? []).filter((word) => word !== ""));
const connection = z.looseObject({ remote_subnet: words, remote_sourceip: words }).register(forgivingObjects);
const schema = z
  .looseObject({ remote: words, connections: z.array(connection).default([]) })
  .register(forgivingObjects);

const ipsecSpecs = specsOf(["IpsecSite", "IpsecHost"], schema);

/** strongSwan allows `[protocol/port]` after a subnet. */
function parseSubnet(word: string): Prefix | undefined {
  const text = word.replace(/\[.*\]$/, "");
  const address = parseAddress(text);
  const prefix = address ? prefixFrom(address) : parsePrefix(text);
  return prefix && networkOf(prefix);
}

/** A subnet, or FROM-TO, which is widened to the least subnet that holds both. */
function parseRange(word: string): Prefix | undefined {
  const [first, last] = word.split("-").map(parseAddress);
  if (!first || !last) return parseSubnet(word);
  for (let length = first.includes(":") ? 128 : 32; length > 0; length--) {
    const prefix = networkOf(prefixFrom(first, length));
    if (prefix === networkOf(prefixFrom(last, length))) return prefix;
  }
  return undefined;
}

/** Words that start with %, such as %dynamic, stand for the far end's own address. */
function faultsIn({ connections }: z.infer<typeof schema>, origin: Origin): Problem[] {
  return connections.flatMap(({ remote_subnet: subnets }, index) =>
    subnets
      .filter((word) => !word.startsWith("%") && !parseRange(word))
      .map((word) => {
        const message = `expected subnets such as 192.0.2.0/24, got "${word.slice(0, 64)}".`;
        return problemAt("value-invalid", origin, ["spec", "connections", index, "remote_subnet"], message);
      }),
  );
}

export function readIpsec(reader: SdewanReader): UnprotectedSubnets[] {
  return reader.read(ipsecSpecs, undefined, faultsIn).map(({ origin, fields }) => ({
    reason: origin.object,
    subnets: fields.connections.flatMap(({ remote_subnet: subnets, remote_sourceip: pools }) =>
      [...subnets, ...pools].flatMap((word) => parseRange(word) ?? []),
    ),
    endpoints: fields.remote.flatMap((word) => parseAddress(word) ?? []),
  }));
}
