// The nftables table that counts traffic by host and port. It exists only during a sample, so that packets cost nothing
// at other times. It needs no conntrack accounting, and also sees a slice's traffic, which is not tracked.
import { constants, endianness } from "node:os";
import { errnoOf } from "../../../native/errors/failure.ts";
import { families, fromBytes, type Address, type Family } from "../../../native/net/address.ts";
import type { NetlinkSocket } from "../../../native/netlink/socket.ts";
import { deleteTable } from "../../../native/nftables/delete-table.ts";
import { anyTunnel, ip, nft, rules, setOf, type Nft } from "../../../native/nftables/syntax.ts";
import { linkLocalRange } from "../../slices/numbers.ts";

/** No `kernel.nftTable` can have this name. */
export const flowTable = "slicegate-flows";
/** Bounds the kernel's memory and the time to read a set, however many connections there are. */
export const mostElements = 4096;
/** Ports from here up are taken for a caller's, where conntrack cannot tell who called. */
const firstEphemeralPort = 32_768;

export const flowDirections = ["sent", "received"] as const;
export type FlowDirection = (typeof flowDirections)[number];

/** A set's key is a device's index, then the addresses of `hosts` and `flows`, then the service of `ports` and `flows`. */
export type FlowSet = { direction: FlowDirection } & (
  { kind: "totals" | "ports"; family?: undefined } | { kind: "hosts" | "flows"; family: Family }
);

export interface FlowKey {
  deviceIndex: number;
  host?: Address;
  remote?: Address;
  protocol?: number;
  /** 0 for a protocol with no ports. */
  port?: number;
}

export const flowSets: FlowSet[] = flowDirections.flatMap((direction) => [
  ...(["totals", "ports"] as const).map((kind) => ({ direction, kind })),
  ...(["hosts", "flows"] as const).flatMap((kind) => families.map((family) => ({ direction, kind, family }))),
]);

const addressCounts = { totals: 0, ports: 0, hosts: 1, flows: 2 } as const;
const words = {
  totals: nft`totals`,
  ports: nft`ports`,
  hosts: nft`hosts`,
  flows: nft`flows`,
  sent: nft`sent`,
  received: nft`received`,
} as const;

/** Sent packets are counted just before source NAT, and received ones just after its reversal. */
const sides = {
  sent: { hook: nft`postrouting priority 99`, device: nft`oif`, own: nft`saddr`, far: nft`daddr`, farPort: nft`dport` },
  received: {
    hook: nft`prerouting priority -99`,
    device: nft`iif`,
    own: nft`daddr`,
    far: nft`saddr`,
    farPort: nft`sport`,
  },
} as const;

function hasService({ kind }: FlowSet): boolean {
  return kind === "ports" || kind === "flows";
}

export function setName({ direction, kind, family }: FlowSet): Nft {
  return nft`${words[direction]}_${words[kind]}${family ?? nft``}`;
}

function concatenation(parts: readonly Nft[]): Nft {
  return parts.reduce((joined, part) => nft`${joined} . ${part}`);
}

function declaration(set: FlowSet): Nft {
  const addresses = Array<Nft>(addressCounts[set.kind]).fill(nft`ipv${set.family ?? 4}_addr`);
  const type = concatenation([
    nft`iface_index`,
    ...addresses,
    ...(hasService(set) ? [nft`inet_proto . inet_service`] : []),
  ]);
  return nft`set ${setName(set)} { type ${type}; flags dynamic; size ${mostElements}; }`;
}

/** A rule of its own for each set, as one that is full ends its rule. */
function countIn(set: FlowSet, port?: Nft): Nft {
  const { device, own, far } = sides[set.direction];
  const addresses = [own, far].slice(0, addressCounts[set.kind]).map((end) => nft`${ip(set.family ?? 4)} ${end}`);
  const key = concatenation([nft`meta ${device}`, ...addresses, ...(port ? [nft`meta l4proto . ${port}`] : [])]);
  return nft`add @${setName(set)} { ${key} counter }`;
}

function chainsOf(direction: FlowDirection, wanIndexes: readonly number[]): [head: Nft, rules: Nft[]][] {
  const { hook, device, own, farPort } = sides[direction];
  const name = words[direction];
  const sets = flowSets.filter((set) => set.direction === direction);
  const byPort = (suffix: Nft, port: Nft): [Nft, Nft[]] => [
    nft`${name}_${suffix} {`,
    sets.filter(hasService).map((set) => countIn(set, port)),
  ];
  const lowerPort = [1024, firstEphemeralPort].flatMap((limit) =>
    [nft`dport`, nft`sport`].map((port) => nft`th ${port} < ${limit} goto ${name}_${port}`),
  );
  const count = [
    ...sets.filter((set) => !hasService(set)).map((set) => countIn(set)),
    nft`meta l4proto != { tcp, udp, sctp } goto ${name}_portless`,
    nft`ct direction original goto ${name}_dport`,
    nft`ct direction reply goto ${name}_sport`,
    ...lowerPort,
    nft`goto ${name}_${farPort}`,
  ];
  const entry = rules(
    nft`meta ${device} ${setOf(wanIndexes)} goto ${name}_count`,
    // The daemons' own probes and calls are no traffic of the slice.
    nft`meta ${device}name ${anyTunnel} ip ${own} != ${linkLocalRange} goto ${name}_count`,
  );
  return [
    byPort(nft`dport`, nft`th dport`),
    byPort(nft`sport`, nft`th sport`),
    // A key cannot hold a constant.
    byPort(nft`portless`, nft`th dport & 0`),
    [nft`${name}_count {`, count],
    [nft`${name} { type filter hook ${hook};`, entry],
  ];
}

/** The commands that make the table, in the place of one that a failed sample left. */
export function flowTableCommands(wanIndexes: readonly number[]): string[] {
  const chains = flowDirections.flatMap((direction) => chainsOf(direction, wanIndexes));
  return [
    `add table inet ${flowTable}`,
    `delete table inet ${flowTable}`,
    `table inet ${flowTable} {`,
    ...flowSets.map(declaration).map(String),
    ...chains.flatMap(([head, own]) => [`chain ${head.toString()}`, ...own.map(String), "}"]),
    "}",
  ];
}

/** Removes the table if it is there, as it is after a daemon was killed during a sample. */
export async function removeFlowTable(socket?: NetlinkSocket): Promise<void> {
  try {
    await deleteTable(flowTable, "inet", socket);
  } catch (error) {
    if (errnoOf(error) !== constants.errno.ENOENT) throw error;
  }
}

/** Each field of a key fills a multiple of four bytes. */
export function parseKey(set: FlowSet, key: Buffer): FlowKey {
  const addressBytes = set.family === 6 ? 16 : 4;
  const [host, remote] = Array.from({ length: addressCounts[set.kind] }, (_, index) =>
    fromBytes(key.subarray(4 + index * addressBytes, 4 + (index + 1) * addressBytes)),
  );
  const service = hasService(set) && {
    protocol: key.readUInt8(key.length - 8),
    port: key.readUInt16BE(key.length - 4),
  };
  return { deviceIndex: endianness() === "LE" ? key.readUInt32LE() : key.readUInt32BE(), host, remote, ...service };
}
