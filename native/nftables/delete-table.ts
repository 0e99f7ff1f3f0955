import { putString } from "netlink/dist/structs.js";
import { attributes, NetlinkSocket, protocols } from "../netlink/socket.ts";
import { countingCommit } from "./commits.ts";

const NFT_MSG_DELTABLE = 0xa02;
const NFTA_TABLE_NAME = 1;
/** `struct nfgenmsg`. */
export const familyHeaders = { inet: Buffer.from([1, 0, 0, 0]), netdev: Buffer.from([5, 0, 0, 0]) } as const;
export type TableFamily = keyof typeof familyHeaders;
/** NFNL_MSG_BATCH_BEGIN and NFNL_MSG_BATCH_END, with a header that names the nftables subsystem. */
export const batch = { begin: 0x10, end: 0x11, data: Buffer.from([0, 0, 0, 10]) };

/**
 * Over netlink, since nft would first read other programs' tables, and may crash at those. Without a `kept` socket it
 * blocks until the kernel has freed the table.
 */
export function deleteTable(table: string, family: TableFamily = "inet", kept?: NetlinkSocket): Promise<void> {
  return countingCommit(() => {
    const socket = kept ?? new NetlinkSocket(protocols.netfilter);
    const body = [familyHeaders[family], attributes([NFTA_TABLE_NAME, putString(table)])];
    try {
      socket.request({ operation: `delete table ${family} ${table}`, type: NFT_MSG_DELTABLE, body, batch });
    } finally {
      if (!kept) socket.close();
    }
  });
}
