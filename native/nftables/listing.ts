// Reads a table's chains, sets and rule digests over netlink. `nft list` would put every rule into words, which takes ten times as long.
import { constants } from "node:os";
import { isDeepStrictEqual } from "node:util";
import { putString } from "netlink/dist/structs.js";
import { errnoOf, KernelError } from "../errors/failure.ts";
import { decoder } from "../netlink/decoder.ts";
import { field, textOf } from "../netlink/fields.ts";
import { attributes, NetlinkSocket, protocols, type Sieve } from "../netlink/socket.ts";

export interface HeldChain {
  name: string;
  /** Type, hook, priority and policy; empty for a chain that is only jumped to. */
  hook: string;
  /** One for each rule, in order. */
  comments: string[];
}

export interface HeldTable {
  chains: HeldChain[];
  sets: string[];
  /** The table has the dormant flag, so no packet passes through its chains. */
  isDormant: boolean;
}

export const NFT_MSG = {
  getTable: 0xa01,
  getChain: 0xa04,
  getRule: 0xa07,
  getSet: 0xa0a,
  getGeneration: 0xa10,
} as const;
/** The first attribute of every kind of object. */
export const NFTA_TABLE = 1;
const NFTA_TABLE_FLAGS = 2;
const NFT_TABLE_F_DORMANT = 0x1;
const NFTA_CHAIN = { name: 3, hook: 4, policy: 5, type: 7, flags: 10 } as const;
const NFTA_HOOK = { number: 1, priority: 2 } as const;
const NFTA_RULE = { chain: 2, userData: 7 } as const;
const NFTA_SET = { name: 2, flags: 3 } as const;
const NFTA_GEN_ID = 1;
/** A chain that is written inside a rule, and goes with it. */
const NFT_CHAIN_BINDING = 0x4;
/** Anonymous sets, and maps of objects. */
const notNamedSet = 0x1 | 0x40;
const commentTag = 0;
const hookNames = ["prerouting", "input", "forward", "output", "postrouting", "ingress"];
/** `struct nfgenmsg`, for the family inet. */
const header = Buffer.from([1, 0, 0, 0]);
const attempts = 20;

export const fieldOf = (message: Buffer | undefined, type: number): Buffer | undefined =>
  field(message, type, header.length);
const numberOf = decoder((value: Buffer | undefined): number => value?.readInt32BE() ?? 0);

function hookOf(chain: Buffer): string {
  const hook = fieldOf(chain, NFTA_CHAIN.hook);
  if (!hook) return "";
  const name = hookNames[numberOf(field(hook, NFTA_HOOK.number))] ?? "unknown";
  const priority = numberOf(field(hook, NFTA_HOOK.priority));
  const policy = numberOf(fieldOf(chain, NFTA_CHAIN.policy)) === 1 ? "accept" : "drop";
  return `type ${textOf(fieldOf(chain, NFTA_CHAIN.type))} hook ${name} priority ${priority}; policy ${policy};`;
}

/** nft writes a rule's comment first in its user data: a byte for the tag, one for the length, and the text. */
export function commentOf(rule: Buffer): string {
  const data = fieldOf(rule, NFTA_RULE.userData);
  return data?.[0] === commentTag ? data.toString("utf8", 2, 1 + (data[1] ?? 0)) : "";
}

export function isDormantTable(table: Buffer | undefined): boolean {
  return (numberOf(fieldOf(table, NFTA_TABLE_FLAGS)) & NFT_TABLE_F_DORMANT) !== 0;
}

/** What the request gives, or undefined if its object does not exist. */
function unlessAbsent<Value>(read: () => Value): Value | undefined {
  try {
    return read();
  } catch (error) {
    if (errnoOf(error) === constants.errno.ENOENT) return undefined;
    throw error;
  }
}

/** Any table's transaction marks a dump as interrupted, so the caller judges whether this is whole. */
function readTable(socket: NetlinkSocket, table: string): HeldTable {
  const request = { operation: `list table ${table}`, body: [header, attributes([NFTA_TABLE, putString(table)])] };
  const [own] = socket.request({ ...request, type: NFT_MSG.getTable });
  const isDormant = isDormantTable(own);
  const chains = new Map<string, HeldChain | undefined>();
  const keep = (chain: Buffer): void => {
    const name = textOf(fieldOf(chain, NFTA_CHAIN.name));
    const isBound = (numberOf(fieldOf(chain, NFTA_CHAIN.flags)) & NFT_CHAIN_BINDING) !== 0;
    chains.set(name, isBound ? undefined : { name, hook: hookOf(chain), comments: [] });
  };
  // The kernel picks one table's rules and sets, but gives the chains of all.
  const isOwn = (chain: Buffer): boolean => textOf(fieldOf(chain, NFTA_TABLE)) === table;
  const sieve: Sieve = (bytes, start, end) => isOwn(bytes.subarray(start, end));
  for (const chain of socket.dumpUnchecked({ ...request, type: NFT_MSG.getChain, sieve }))
    if (isOwn(chain)) keep(chain);
  for (const rule of socket.dumpUnchecked({ ...request, type: NFT_MSG.getRule })) {
    const nameBytes = fieldOf(rule, NFTA_RULE.chain);
    const name = textOf(nameBytes);
    // The list of chains skips one of ours if another table loses one meanwhile.
    if (nameBytes && !chains.has(name)) {
      const body = [...request.body, attributes([NFTA_CHAIN.name, nameBytes])];
      unlessAbsent(() => socket.request({ ...request, body, type: NFT_MSG.getChain }).forEach(keep));
    }
    chains.get(name)?.comments.push(commentOf(rule));
  }
  const sets = socket
    .dumpUnchecked({ ...request, type: NFT_MSG.getSet })
    .filter((set) => (numberOf(fieldOf(set, NFTA_SET.flags)) & notNamedSet) === 0)
    .map((set) => textOf(fieldOf(set, NFTA_SET.name)));
  return { chains: [...chains.values()].filter((chain) => chain !== undefined), sets, isDormant };
}

/** Returns the ruleset's generation number, which every program's transactions increase. */
function generation(socket: NetlinkSocket): number {
  const [reply] = socket.request({ operation: "read nftables' generation", type: NFT_MSG.getGeneration, body: header });
  return numberOf(fieldOf(reply, NFTA_GEN_ID));
}

let latest: { table: string; generation: number; held: HeldTable | undefined } | undefined;

/**
 * Lists the table, or returns undefined if it is absent. The result is cached until the next transaction. A listing
 * counts if no transaction ran during it, or if two in a row are equal, since other programs may never pause for that
 * long.
 */
export function listTable(table: string): HeldTable | undefined {
  const socket = new NetlinkSocket(protocols.netfilter);
  try {
    for (let attempt = 0; attempt < attempts; attempt++) {
      const now = generation(socket);
      const before = latest?.table === table ? latest : undefined;
      if (before?.generation === now) return before.held;
      latest = { table, generation: now, held: unlessAbsent(() => readTable(socket, table)) };
      if (before && isDeepStrictEqual(before.held, latest.held)) return latest.held;
    }
  } finally {
    socket.close();
  }
  throw new KernelError(`list table ${table}`, constants.errno.EINTR, "it kept changing while it was read");
}
