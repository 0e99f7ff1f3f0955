import { putU32be } from "netlink/dist/structs.js";
import type { Mark } from "../values/claim.ts";
import { attributes, NetlinkSocket, protocols } from "./socket.ts";

const IPCTNL_MSG_CT_DELETE = 0x102;
const CTA_MARK = 8;
const CTA_MARK_MASK = 21;

/** Forgets the tracked connections that carry this mark, so that their next packet is routed and translated anew. */
export function forgetConnections({ value, mask }: Mark): void {
  const socket = new NetlinkSocket(protocols.netfilter);
  const anyFamily = Buffer.alloc(4);
  try {
    socket.request({
      operation: `forget connections marked 0x${value.toString(16)}`,
      type: IPCTNL_MSG_CT_DELETE,
      body: [anyFamily, attributes([CTA_MARK, putU32be(value)], [CTA_MARK_MASK, putU32be(mask)])],
    });
  } finally {
    socket.close();
  }
}
