// What a resource would protect, read as leniently as can be, so that a refused one still sends nothing in clear text.
import * as z from "zod";
import type { Prefix } from "../../native/net/address.ts";
import { forgivingObjects } from "../../native/parsing/conform.ts";
import { decode } from "../../native/parsing/decode.ts";
import type { LastGood } from "../../native/parsing/last-good.ts";
import { readOnce, type Resource } from "../../native/parsing/resource.ts";
import { parseAddresses } from "./selectors.ts";

export interface StatedSubnets {
  isRouteBased: boolean;
  connections: { local: Prefix[]; remote: Prefix[]; hasVirtualAddress: boolean }[];
}

const words = z
  .array(z.unknown())
  .default([])
  .transform((lines) => lines.flatMap((line) => (typeof line === "string" ? line.split(/[\s,]+/) : [])))
  .transform((all) => all.filter((word) => word !== ""));
const connection = z
  .looseObject({ local_subnet: words, local_sourceip: words, remote_subnet: words, remote_sourceip: words })
  .register(forgivingObjects);
const spec = z.looseObject({ type: words, connections: z.array(z.unknown()).default([]) }).register(forgivingObjects);

function subnetsOf(word: string): Prefix[] | undefined {
  // Words such as %dynamic stand for an end's own address.
  return word.startsWith("%") ? [] : parseAddresses(word.replace(/\[.*$/, ""));
}

const readStated = readOnce(({ body, origin }): StatedSubnets & { isWhole: boolean } => {
  const fields = decode(z.looseObject({ spec }), body, origin, "warn").value?.spec;
  const written = fields?.connections.flatMap((one) => decode(connection, one, origin, "warn").value ?? []) ?? [];
  const parse = (list: string[]): Prefix[] => list.flatMap((word) => subnetsOf(word) ?? []);
  return {
    isRouteBased: fields?.type.some((word) => /^vti/i.test(word)) ?? false,
    connections: written.map((one) => ({
      local: parse(one.local_subnet),
      remote: parse([...one.remote_subnet, ...one.remote_sourceip]),
      hasVirtualAddress: one.local_sourceip.length > 0,
    })),
    isWhole: written.length > 0 && written.every(({ remote_subnet: list }) => list.every(subnetsOf)),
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
