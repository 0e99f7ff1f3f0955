import { unlessRefused } from "../../native/errors/failure.ts";
import type { Claim } from "../../native/net/claim.ts";
import { NetlinkSocket, protocols } from "../../native/netlink/socket.ts";
import { readRuleCounts } from "../../native/nftables/counters.ts";
import type { Nft } from "../../native/nftables/syntax.ts";
import type { NumberedSlice } from "../slices/model.ts";
import type { SliceStatus } from "./types.ts";

/**
 * Sets `field` in the status of each of the `counting` slices to the packets that the first rule of its chain has
 * counted. It costs a request to the kernel for each. A count that cannot be read is left out.
 */
export function withDropCounts(
  statuses: readonly SliceStatus[],
  field: "refusedPackets" | "isolatedPackets" | "meteredRefusedPackets",
  counting: readonly NumberedSlice[],
  chainOf: (slice: NumberedSlice) => Nft,
  claim: Claim,
): SliceStatus[] {
  const socket = counting.length > 0 ? unlessRefused(() => new NetlinkSocket(protocols.netfilter)) : undefined;
  try {
    return statuses.map((status) => {
      const slice = counting.find(({ name }) => name === status.name);
      const counts = slice && socket && unlessRefused(() => readRuleCounts(socket, claim.nftTable, chainOf(slice)));
      return counts ? { ...status, [field]: counts[0]?.packets ?? 0 } : status;
    });
  } finally {
    socket?.close();
  }
}
