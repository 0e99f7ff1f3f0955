import { constants } from "node:os";
import { putU32be } from "netlink/dist/structs.js";
import type { Mark } from "../values/claim.ts";
import { errnoOf } from "../values/failure.ts";
import { attributes, NetlinkSocket, protocols } from "./socket.ts";

const IPCTNL_MSG_CT_DELETE = 0x102;
const CTA = { status: 3, mark: 8, markMask: 21, statusMask: 26 } as const;
const statusBits = { seenReply: 0x2, sourceNat: 0x10, destinationNat: 0x20 } as const;

function forget(what: string, ...filter: [type: number, value: number][]): void {
  const socket = new NetlinkSocket(protocols.netfilter);
  const anyFamily = Buffer.alloc(4);
  try {
    socket.request({
      operation: `forget ${what}`,
      type: IPCTNL_MSG_CT_DELETE,
      body: [anyFamily, attributes(...filter.map(([type, value]): [number, Buffer] => [type, putU32be(value)]))],
    });
  } finally {
    socket.close();
  }
}

/** Forgets the tracked connections that carry this mark, so that their next packet is routed and translated anew. */
export function forgetConnections({ value, mask }: Mark): void {
  forget(`connections marked 0x${value.toString(16)}`, [CTA.mark, value], [CTA.markMask, mask]);
}

/**
 * Before Linux 5.15 a filter by status is ignored, and every connection would go. Later kernels refuse an empty
 * status mask, and the earlier find nothing with this mark.
 */
function canFilterByStatus(): boolean {
  try {
    forget("nothing", [CTA.mark, 1], [CTA.markMask, 0], [CTA.status, 0], [CTA.statusMask, 0]);
    return false;
  } catch (error) {
    return errnoOf(error) === constants.errno.EINVAL;
  }
}

/**
 * NAT is chosen at a connection's first packet. One that began while our rules were missing would leave by a WAN with
 * its private source for as long as it keeps trying. Those with no answer and no NAT have nothing to lose by this.
 */
export function forgetUnansweredConnections(): void {
  const { seenReply, sourceNat, destinationNat } = statusBits;
  if (canFilterByStatus())
    forget("unanswered connections", [CTA.status, 0], [CTA.statusMask, seenReply | sourceNat | destinationNat]);
}
