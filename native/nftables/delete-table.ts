import { putString } from "netlink/dist/structs.js";
import { attributes, NetlinkSocket, protocols } from "../netlink/socket.ts";
import { countingCommit } from "./commits.ts";

const NFT_MSG_DELTABLE = 0xa02;
const NFTA_TABLE_NAME = 1;
/** `struct nfgenmsg`, for the family inet. */
const header = Buffer.from([1, 0, 0, 0]);
/** NFNL_MSG_BATCH_BEGIN and NFNL_MSG_BATCH_END, with a header that names the nftables subsystem. */
export const batch = { begin: 0x10, end: 0x11, data: Buffer.from([0, 0, 0, 10]) };

/** Over netlink, since nft would first read other programs' tables, and may crash at those. */
export function deleteTable(table: string): Promise<void> {
  return countingCommit(() => {
    const socket = new NetlinkSocket(protocols.netfilter);
    const body = [header, attributes([NFTA_TABLE_NAME, putString(table)])];
    try {
      socket.request({ operation: `delete table inet ${table}`, type: NFT_MSG_DELTABLE, body, batch });
    } finally {
      socket.close();
    }
  });
}
