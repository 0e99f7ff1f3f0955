import { othersChainName } from "../../cnf/firewall/others.ts";
import { problem, type Problem } from "../../native/errors/problem.ts";
import { families } from "../../native/net/address.ts";
import { isTunnelDeviceName, loopback } from "../../native/net/device-name.ts";
import { prefixesOf } from "../../native/net/network.ts";
import { NetlinkSocket, protocols } from "../../native/netlink/socket.ts";
import { readRuleCounts } from "../../native/nftables/counters.ts";
import type { Site } from "../site/site.ts";
import type { Inputs } from "../sources/inputs.ts";

const maxNamed = 5;

/**
 * Returns a problem if traffic of a device with no role is being dropped only because the host did not forward before
 * slicegate. A program that was installed since may need it.
 */
export function refusedOthers({ settings }: Inputs, { othersModes, claim, roles, inventory, ipsec }: Site): Problem[] {
  if (settings.forwardOthers !== undefined || families.every((family) => othersModes[family] !== "none")) return [];
  const socket = new NetlinkSocket(protocols.netfilter);
  try {
    if (readRuleCounts(socket, claim.nftTable, othersChainName).every(({ packets }) => packets === 0)) return [];
  } finally {
    socket.close();
  }
  const known = [loopback, ...roles.wans, ...roles.lans, ...roles.attachments, ...roles.retired, ...ipsec.devices];
  const names = [...inventory.network.devices.values()]
    .filter(
      (device) => !known.includes(device.name) && !isTunnelDeviceName(device.name) && prefixesOf(device).length > 0,
    )
    .map(({ name }) => name);
  const message =
    `Traffic of a device with no role${names.length > 0 ? ` (${names.slice(0, maxNamed).join(" or ")})` : ""} is being dropped, as this host did not forward before slicegate. ` +
    "List the device under lans to route and masquerade it. Or set forwardOthers: true forwards all such devices without NAT, and false keeps this.";
  return [problem("forwarding-refused", { object: "Site" }, message)];
}
