// What a charon that was killed leaves in the kernel. Its SAs would go on carrying traffic that nobody could end.
import { unlessRefused } from "../../native/errors/failure.ts";
import { families, isLinkLocal } from "../../native/net/address.ts";
import { isOwnInterfaceId } from "../../native/net/claim.ts";
import { listDevices, writeAddress } from "../../native/netlink/devices.ts";
import { writeRule } from "../../native/netlink/rules.ts";
import { protocols, withSocket } from "../../native/netlink/socket.ts";
import { removeXfrmEntries } from "../../native/netlink/xfrm.ts";
import type { CharonSettings } from "./charon-settings.ts";
import { isOwnRequestId } from "./definition.ts";

/** The routing protocol of charon's rule, which is none. */
const anyProtocol = 0;

/** Removes our states and policies. Call it only while our charon is not running. */
export function removeIpsecEntries(): void {
  removeXfrmEntries((requestId, interfaceId) => isOwnRequestId(requestId) || isOwnInterfaceId(interfaceId));
}

/** The same, with the virtual addresses. In user space all of it has gone with the process. */
export function removeLeftovers({ esp, device }: CharonSettings): void {
  if (esp !== "kernel") return;
  removeIpsecEntries();
  withSocket(protocols.route, (socket) => {
    for (const address of listDevices(socket).get(device)?.addresses ?? [])
      if (!isLinkLocal(address.prefix)) unlessRefused(() => writeAddress(socket, "delete", device, address));
  });
}

/** charon uses our mark only if it may add a rule for its own table. Nothing needs that rule, so it goes at once. */
export function removeUnusedRule({ table, priority }: CharonSettings["routing"]): void {
  withSocket(protocols.route, (socket) => {
    for (const family of families)
      unlessRefused(() => writeRule(socket, "delete", anyProtocol, { family, priority, action: table }));
  });
}
