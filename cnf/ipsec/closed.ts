// What a resource would protect, read as leniently as can be, so that a refused one still sends nothing in clear text.
import * as z from "zod";
import { parseAddress, prefixFrom, toBytes, type Address, type Prefix } from "../../native/net/address.ts";
import { forgivingObjects } from "../../native/parsing/conform.ts";
import { decode } from "../../native/parsing/decode.ts";
import type { LastGood } from "../../native/parsing/last-good.ts";
import { limits } from "../../native/parsing/limits.ts";
import { nearMiss } from "../../native/parsing/near-miss.ts";
import { readOnce, type Resource } from "../../native/parsing/resource.ts";
import { parseRemote, readTunnelFields } from "./schemas.ts";
import { lacksLength, parseAddresses } from "./selectors.ts";

export interface StatedSubnets {
  isRouteBased: boolean;
  /** The peer's address or host name. */
  remote?: string;
  asksVirtual: boolean;
  connections: {
    /** Undefined if it may have meant every source. */
    local?: Prefix[];
    remote: Prefix[];
    /** It protects the peer's own address. */
    isToPeer: boolean;
  }[];
}

const words = z
  .array(z.unknown())
  .default([])
  .transform((lines) => lines.flatMap((line) => (typeof line === "string" ? line.split(/[\s,]+/) : [])))
  .transform((all) => all.filter((word) => word !== ""));
const ends = { local_subnet: words, local_sourceip: words, remote_subnet: words, remote_sourceip: words };
const connection = z.looseObject(ends).register(forgivingObjects);
/** With a slip in the indentation, a connection's fields are the spec's. */
const spec = z
  .looseObject({ type: words, remote: words, connections: z.array(z.unknown()).default([]), ...ends })
  .register(forgivingObjects);

/** Words such as %dynamic stand for an end's own address. */
const isOwnAddress = (word: string): boolean => word.startsWith("%");

function subnetsOf(word: string): Prefix[] | undefined {
  if (isOwnAddress(word)) return [];
  const text = word.replace(/\[.*$/, "");
  const address = lacksLength(text) ? parseAddress(text) : undefined;
  return address ? [likelyNetworkOf(address)] : parseAddresses(text);
}

/** For a network that is written without its length. Its last zero bytes are taken for the hosts' part. */
function likelyNetworkOf(address: Address): Prefix {
  return prefixFrom(address, 8 * (toBytes(address).findLastIndex((byte) => byte !== 0) + 1));
}

function isReadable(word: string): boolean {
  return subnetsOf(word) !== undefined && !lacksLength(word.replace(/\[.*$/, ""));
}

function meansRouteBased(type: string): boolean {
  return /vti|route/i.test(type) || nearMiss(type, ["VTI-based", "policy-based"]) === "VTI-based";
}

const readStated = readOnce((resource): StatedSubnets & { isWhole: boolean } => {
  const { body, origin } = resource;
  const fields = decode(z.looseObject({ spec }), body, origin, "warn").value?.spec;
  const listed = fields?.connections.flatMap((one) => decode(connection, one, origin, "warn").value ?? []) ?? [];
  const written = [
    ...listed,
    ...(fields && fields.remote_subnet.length + fields.remote_sourceip.length > 0 ? [fields] : []),
  ];
  const hasPool = written.some(({ remote_sourceip: pools }) => pools.length > 0);
  const isSpecGood = readTunnelFields(resource).value !== undefined;
  let room: number = limits.ipsecSubnets;
  const parse = (list: string[]): Prefix[] =>
    list.flatMap((word) => {
      const subnets = room > 0 ? (subnetsOf(word) ?? []) : [];
      room -= subnets.length;
      return subnets;
    });
  return {
    isRouteBased: fields?.type.some(meansRouteBased) ?? false,
    remote: parseRemote(fields?.remote[0] ?? "") || undefined,
    asksVirtual: written.some(({ local_sourceip: addresses }) => addresses.length > 0),
    connections: written.map((one) => {
      const remote = parse([...one.remote_subnet, ...one.remote_sourceip]);
      const local = parse(one.local_subnet);
      const isLocalKnown = isSpecGood || local.length + one.local_sourceip.length > 0;
      const isToPeer = !hasPool && (one.remote_subnet.length === 0 || one.remote_subnet.some(isOwnAddress));
      return { local: isLocalKnown ? local : undefined, remote, isToPeer };
    }),
    isWhole: written.length > 0 && written.every(({ remote_subnet: list }) => list.every(isReadable)),
  };
});

/** Returns the resource's subnets. If some cannot be read, those of its last readable version follow. */
export function statedSubnets(resource: Resource, lastGood: LastGood<Resource[]>): StatedSubnets[] {
  const current = readStated(resource);
  const { value: kept } = lastGood.read(resource.key, { value: [resource], problems: [] }, ([version = resource]) => {
    const stated = readStated(version);
    return { value: stated.isWhole ? stated : undefined, problems: [] };
  });
  return kept && kept !== current ? [current, kept] : [current];
}
