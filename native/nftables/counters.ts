import { putString } from "netlink/dist/structs.js";
import { decoder } from "../netlink/decoder.ts";
import { field, textOf } from "../netlink/fields.ts";
import { attributes, type NetlinkSocket } from "../netlink/socket.ts";
import type { Nft } from "./syntax.ts";

export interface RuleCount {
  packets: number;
  bytes: number;
}

const NFT_MSG_GETRULE = 0xa07;
const NFTA_RULE = { table: 1, chain: 2, expressions: 4 } as const;
const NFTA_LIST_ELEM = 1;
const NFTA_EXPR = { name: 1, data: 2 } as const;
const NFTA_COUNTER = { bytes: 1, packets: 2 } as const;
/** `struct nfgenmsg`, for the family inet. */
const header = Buffer.from([1, 0, 0, 0]);
const attributeHeaderBytes = 4;

const countOf = decoder((rule: Buffer): RuleCount | [] => {
  const list = field(rule, NFTA_RULE.expressions, header.length);
  let start = 0;
  for (let item = field(list, NFTA_LIST_ELEM); item; item = field(list, NFTA_LIST_ELEM, start)) {
    start += attributeHeaderBytes + item.length;
    if (textOf(field(item, NFTA_EXPR.name)) !== "counter") continue;
    const data = field(item, NFTA_EXPR.data);
    const read = (type: number): number => Number(field(data, type)?.readBigUInt64BE() ?? 0);
    return { packets: read(NFTA_COUNTER.packets), bytes: read(NFTA_COUNTER.bytes) };
  }
  return [];
});

/** The counters of one chain's rules, in order. Empty if there is no such chain. `socket` speaks netfilter. */
export function readRuleCounts(socket: NetlinkSocket, table: string, chain: Nft): RuleCount[] {
  const body = [
    header,
    attributes([NFTA_RULE.table, putString(table)], [NFTA_RULE.chain, putString(chain.toString())]),
  ];
  return socket
    .dump({ operation: `read the counters of chain ${chain.toString()}`, type: NFT_MSG_GETRULE, body })
    .flatMap(countOf);
}
