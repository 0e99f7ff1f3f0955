// The options that make a network of a slice's sites: shared LANs, routes, transit, exit and who may reach what.
import * as z from "zod";
import * as match from "../../cnf/match/fields.ts";
import { hasPorts, protocolNumbers } from "../../cnf/match/match.ts";
import { parsePorts } from "../../cnf/match/terms.ts";
import type { Problem } from "../../native/errors/problem.ts";
import { lengthOf, overlaps, prefixFrom, type Address, type Prefix } from "../../native/net/address.ts";
import type { DeviceName } from "../../native/net/device-name.ts";
import { grouped } from "../../native/parsing/extent.ts";
import * as field from "../../native/parsing/fields.ts";
import { limits } from "../../native/parsing/limits.ts";
import { problemAt, type FieldPath, type Origin } from "../../native/parsing/origin.ts";

export interface ShareEntry {
  subnet: Prefix;
  /** What peers see in its place. Undefined if it is shared as it is. */
  as?: Prefix;
  /** The LAN, if the subnet lies behind a router there. */
  interface?: DeviceName;
}

export interface AllowEntry {
  /** Peers' names, and subnets. */
  from: string[];
  /** The same, or `gateway` or `internet`. */
  to: string[];
  /** Empty is every protocol. */
  protocols: number[];
  /** Undefined is every port. */
  ports?: [first: number, last: number][];
}

export interface TopologyOptions {
  share: ShareEntry[];
  /** By peer. */
  routes: Record<string, Prefix[]>;
  transit: boolean;
  relay?: string;
  exit: boolean;
  allow?: AllowEntry[];
  allowAll: boolean;
  /** By peer, or under `everyPeer`. 0 is no ceiling of its own. */
  peerCeilingKbps: Record<string, number>;
}

export const everyPeer = "*";

export const noTopologyOptions: TopologyOptions = {
  share: [],
  routes: {},
  transit: false,
  exit: false,
  allowAll: false,
  peerCeilingKbps: {},
};

/** Refuses an optional key that is written with no value. Taking it for an absent one would open more than was meant. */
function notEmpty(key: string): z.core.$ZodCheck<object> {
  const isEmpty = ([name, value]: [string, unknown]): boolean => name === key && value === undefined;
  return z.refine<object>((entry) => !Object.entries(entry).some(isEmpty), {
    path: [key],
    error: `a value, or no ${key} at all`,
  });
}

const share = z
  .object({ subnet: field.ipv4Subnet, as: field.ipv4Subnet.optional(), interface: field.deviceName.optional() })
  .check(notEmpty("as"))
  .check(({ value: { subnet, as = subnet }, issues }) => {
    const message = `a /${lengthOf(subnet)} like the LAN's subnet, as they are mapped one to one`;
    if (lengthOf(as) !== lengthOf(subnet)) issues.push({ code: "custom", path: ["as"], input: as, message });
  });

const parties = z
  .array(
    field.parsedText("a peer's name, an IPv4 address, or a subnet such as 10.1.16.0/20 with host bits zero", (text) => {
      const address = field.ipv4Address.safeParse(text).data;
      if (address) return prefixFrom(address);
      return (/^\d+\.[\d./]+$/.test(text) ? field.ipv4Subnet : field.objectName).safeParse(text).data;
    }),
  )
  .refine((list) => list.length > 0, { error: "at least one peer, address or subnet" });

const portRanges = z
  .array(
    field.parsedText("ports such as 22, 80,443 or 1024:2048", (text) => {
      const list = parsePorts(text);
      return list && !list.negated ? list.ranges : undefined;
    }),
  )
  .refine((lists) => lists.length > 0, { error: "at least one port" })
  .transform((lists) => lists.flat());

export const protocols = z
  .array(z.string())
  .refine((names) => names.length > 0 && !names.includes(""), { error: "at least one protocol, or all" })
  .pipe(match.protocols as z.ZodType<number[], string[]>);

const allow = z
  .object({ from: parties, to: parties, protocol: protocols.optional(), port: portRanges.optional() })
  .check(notEmpty("protocol"), notEmpty("port"))
  .refine(({ protocol, port }) => !port || !protocol || (protocol.length > 0 && protocol.every(hasPorts)), {
    path: ["protocol"],
    error: "a protocol that has ports, such as tcp or udp",
  })
  .transform(({ from, to, protocol, port }): AllowEntry => ({
    from,
    to,
    protocols: protocol ?? (port ? [protocolNumbers.tcp] : []),
    ...(port ? { ports: port } : {}),
  }));

const peerOrEvery = field.parsedText(`a peer's name, or "${everyPeer}"`, (text) =>
  text === everyPeer ? text : field.objectName.safeParse(text).data,
);

export const topologyFields = {
  share: z.array(share).check(field.atMost(limits.sharesPerSlice, "entries")).default([]),
  routes: z
    .record(field.objectName as z.ZodType<string, string>, z.array(field.ipv4Subnet).default([]))
    .refine((routes) => Object.values(routes).flat().length <= limits.routesPerSlice, {
      error: `at most ${grouped(limits.routesPerSlice)} subnets in all`,
      params: { isLimit: true },
    })
    .default({}),
  transit: z.boolean().default(false),
  relay: field.objectName.optional(),
  exit: z.boolean().default(false),
  allow: z.array(allow).check(field.atMost(limits.allowEntriesPerSlice, "entries")).optional(),
  allowAll: z.boolean().default(false),
  peerCeilingKbps: z
    .record(peerOrEvery as z.ZodType<string, string>, field.rateKbps)
    .refine((ceilings) => Object.keys(ceilings).length <= limits.gateways + 1, {
      error: `at most ${limits.gateways} peers`,
      params: { isLimit: true },
    })
    .default({}),
};

/** Picks these options from a slice's. An `allow` that is written with no value is an empty list, and admits nothing. */
export function topologyOptionsOf(options: TopologyOptions): TopologyOptions {
  const { share, routes, transit, exit, allowAll, peerCeilingKbps } = options;
  const allow = "allow" in options ? { allow: options.allow ?? [] } : {};
  const relay = options.relay === undefined ? {} : { relay: options.relay };
  return { share, routes, transit, ...relay, exit, ...allow, allowAll, peerCeilingKbps };
}

/** A subnet in the settings, and where it stands. */
interface Listed {
  subnet: Prefix;
  path: FieldPath;
}

/** The addresses in the slice that other settings take. */
interface OwnAddresses {
  expose: readonly { address?: Address }[];
  serviceAddresses?: Prefix;
}

function overlapWith(others: readonly Listed[], { subnet, path }: Listed, origin: Origin): Problem[] {
  const rival = others.find((other) => overlaps(other.subnet, subnet));
  if (!rival) return [];
  const message = `${subnet} overlaps ${rival.subnet} at ${origin.locate(rival.path)}. Each address can lead to one place only.`;
  return [problemAt("value-invalid", origin, path, message)];
}

/** Returns the problems that need no more than the settings to see: overlapping subnets, and options that contradict. */
export function topologyClashes(
  slices: ReadonlyMap<string, TopologyOptions & OwnAddresses>,
  origin: Origin,
): Problem[] {
  return [...slices].flatMap(([slice, options]) => {
    const { share, routes, allow, allowAll } = topologyOptionsOf(options);
    const at = (...path: PropertyKey[]): FieldPath => ["slices", slice, ...path];
    const listed = [
      ...share.flatMap(({ subnet, as }, index) => [
        { subnet, path: at("share", index, "subnet") },
        ...(as ? [{ subnet: as, path: at("share", index, "as") }] : []),
      ]),
      ...Object.entries(routes).flatMap(([peer, subnets]) =>
        subnets.map((subnet, index) => ({ subnet, path: at("routes", peer, index) })),
      ),
    ];
    const both = problemAt("value-invalid", origin, at("allowAll"), "it would undo allow. Remove one of the two.");
    const { expose, serviceAddresses } = options;
    const own = [
      ...expose.flatMap(({ address }, index) =>
        address ? { subnet: prefixFrom(address), path: at("expose", index, "address") } : [],
      ),
      ...(serviceAddresses ? [{ subnet: serviceAddresses, path: at("serviceAddresses") }] : []),
    ];
    return [
      ...listed.flatMap((one, index) => overlapWith(listed.slice(0, index), one, origin)),
      ...own.flatMap((one) => overlapWith(listed, one, origin)),
      ...(allow && allowAll ? [both] : []),
    ];
  });
}
