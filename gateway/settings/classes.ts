// How a slice uses several paths, and the classes of its traffic.
import * as z from "zod";
import * as match from "../../cnf/match/fields.ts";
import { hasPorts, protocolNumbers, type AddressClause, type PortList } from "../../cnf/match/match.ts";
import type { Problem } from "../../native/errors/problem.ts";
import { familyOf, type Prefix } from "../../native/net/address.ts";
import {
  commonRanges,
  joinRanges,
  lastIpv4,
  otherRanges,
  rangesOfPrefixes,
  type Range,
  type Ranges,
} from "../../native/net/ranges.ts";
import { grouped } from "../../native/parsing/extent.ts";
import * as field from "../../native/parsing/fields.ts";
import { limits } from "../../native/parsing/limits.ts";
import { didYouMean } from "../../native/parsing/near-miss.ts";
import { problemAt, type Origin } from "../../native/parsing/origin.ts";
import { dscpValues } from "../../tc/profile.ts";
import { protocols } from "./topology.ts";

export const multipathModes = ["failover", "balance", "resend", "duplicate"] as const;
export type MultipathMode = (typeof multipathModes)[number];

export const meteredUses = ["never", "withinBudget", "always"] as const;
export type MeteredUse = (typeof meteredUses)[number];

/**
 * Which packets a class is for, as they are inside the tunnel. A packet matches if each field holds its value. A field's
 * full range is any value, and a packet without ports matches only if both port fields have the full range.
 */
export interface ClassFilter {
  protocols: Ranges;
  /** IPv4 addresses, as numbers. */
  sources: Ranges;
  sourcePorts: Ranges;
  destinations: Ranges;
  destinationPorts: Ranges;
  dscps: Ranges;
}

/** The highest value of each field. The lowest is 0. */
export const filterMaxima: Record<keyof ClassFilter, number> = {
  protocols: 255,
  sources: lastIpv4,
  sourcePorts: 65_535,
  destinations: lastIpv4,
  destinationPorts: 65_535,
  dscps: 63,
};

const dscpNames = new Map<string, number>([
  ...Object.entries(dscpValues).map(([name, value]): [string, number] => [name.toLowerCase(), value]),
  ...Array.from({ length: 8 }, (_, selector): [string, number] => [`cs${selector}`, selector * 8]),
]);

const dscpExpected = "a code point from 0 to 63, or a name such as EF, AF41 or CS5";

function parseDscp(word: string): number | undefined {
  return dscpNames.get(word.toLowerCase()) ?? (/^\d+$/.test(word) && Number(word) < 64 ? Number(word) : undefined);
}

export const dscp = field.parsedText(dscpExpected, parseDscp);

const addresses = match.addressClause.refine(
  (terms) => terms.every((term) => familyOf(term.address) === 4 && term.prefix !== undefined),
  { error: "IPv4 addresses or subnets such as 10.1.16.0/20" },
);

const matchFields = {
  family: match.family.refine((family) => family !== 6, { error: "ipv4, as a slice carries no other" }).optional(),
  protocol: protocols.optional(),
  interface: field.deviceName.optional(),
  source: addresses.optional(),
  sourcePort: match.ports.optional(),
  destination: addresses.optional(),
  destinationPort: match.ports.optional(),
  destinationSet: z.string().optional(),
  dscp: match.listOf(dscpExpected, parseDscp).optional(),
};

const trafficClass = z
  .object({
    name: field.parsedText("a name of up to 32 letters, digits, _ and -", (text) =>
      /^[\w-]{1,32}$/.test(text) ? text : undefined,
    ),
    ...matchFields,
    multipath: z.enum(multipathModes).optional(),
    fastLane: z.boolean().default(false),
    onMetered: z.enum(meteredUses).default("withinBudget"),
  })
  .check(({ value, issues }) => {
    // A key with no value would match everything, which is seldom what was meant. `all` is an empty list of protocols.
    for (const [key, given] of Object.entries<unknown>(value)) {
      const isEmpty = given === undefined || (key !== "protocol" && Array.isArray(given) && given.length === 0);
      if (isEmpty && key in matchFields && key !== "family")
        issues.push({ code: "custom", path: [key], input: undefined, message: `a value, or no ${key} at all` });
    }
  })
  .refine(
    ({ protocol = [], sourcePort, destinationPort }) => !(sourcePort ?? destinationPort) || protocol.every(hasPorts),
    {
      path: ["protocol"],
      error: "a protocol that has ports, such as tcp or udp",
    },
  );

export type ClassEntry = z.infer<typeof trafficClass>;

export const classFields = {
  multipath: z.enum(multipathModes).default("failover"),
  classes: z.array(trafficClass).check(field.atMost(limits.classesPerSlice, "classes")).default([]),
};

function valueRanges(values: readonly number[], most: number): Ranges {
  return values.length === 0 ? [[0, most]] : joinRanges(values.map((value): Range => [value, value]));
}

function portRanges(ports: PortList | undefined): Ranges {
  const most = filterMaxima.sourcePorts;
  if (!ports) return [[0, most]];
  return ports.negated ? otherRanges(ports.ranges, most) : ports.ranges;
}

function addressRanges(clause: AddressClause = []): Ranges {
  const rangesOf = (negated: boolean): Ranges =>
    rangesOfPrefixes(clause.flatMap((term) => (term.negated === negated ? (term.prefix ?? []) : [])));
  const plain = rangesOf(false);
  return commonRanges(plain.length > 0 ? plain : [[0, lastIpv4]], otherRanges(rangesOf(true), lastIpv4));
}

/** Returns what an entry matches, apart from its `interface`. Ports without a protocol stand for TCP and UDP. */
export function filterOf(entry: ClassEntry, addressSets: ReadonlyMap<string, Prefix[]>): ClassFilter {
  const { protocol = [], sourcePort, destinationPort, destinationSet } = entry;
  const needsPorts = protocol.length === 0 && (sourcePort ?? destinationPort) !== undefined;
  const listed = addressRanges(entry.destination);
  const set = destinationSet === undefined ? undefined : (addressSets.get(destinationSet) ?? []);
  return {
    protocols: valueRanges(needsPorts ? [protocolNumbers.tcp, protocolNumbers.udp] : protocol, filterMaxima.protocols),
    sources: addressRanges(entry.source),
    sourcePorts: portRanges(sourcePort),
    destinations: set ? commonRanges(listed, rangesOfPrefixes(set.filter((one) => familyOf(one) === 4))) : listed,
    destinationPorts: portRanges(destinationPort),
    dscps: valueRanges(entry.dscp ?? [], filterMaxima.dscps),
  };
}

/** Returns the problems of classes that need the rest of the settings to see: names, sets and sizes. */
export function classClashes(
  slices: ReadonlyMap<string, { classes: readonly ClassEntry[] }>,
  addressSets: ReadonlyMap<string, Prefix[]>,
  origin: Origin,
): Problem[] {
  return [...slices].flatMap(([slice, { classes }]) =>
    classes.flatMap((entry, index) => {
      const { name, destinationSet } = entry;
      const path = ["slices", slice, "classes", index];
      if (classes.slice(0, index).some((other) => other.name === name)) {
        const message = `another class is called ${name}. Give each its own name.`;
        return problemAt("value-invalid", origin, [...path, "name"], message);
      }
      if (destinationSet !== undefined && !addressSets.has(destinationSet)) {
        const message = `there is no set ${destinationSet}. Add it to addressSets.${didYouMean(destinationSet, [...addressSets.keys()])}`;
        return problemAt("reference-unknown", origin, [...path, "destinationSet"], message);
      }
      const filter: Record<keyof ClassFilter, Ranges> = filterOf(entry, addressSets);
      const count = Math.max(...Object.values(filter).map(({ length }) => length));
      const message = `expected at most ${grouped(limits.rangesPerClassField)} ranges of addresses or ports in one key, got ${grouped(count)}. Join or remove some.`;
      return count > limits.rangesPerClassField ? problemAt("limit-exceeded", origin, path, message) : [];
    }),
  );
}
