// Recovers from the kernel what an earlier run decided, for when the state directory does not have it.
import { contains, networkOf } from "../../native/net/address.ts";
import { rulePriority, type Claim } from "../../native/net/claim.ts";
import { isTunnelDeviceName, loopback } from "../../native/net/device-name.ts";
import { prefixesOf, type Network } from "../../native/net/network.ts";
import { routeMetrics } from "../../native/net/routing.ts";
import { listOwnRoutes } from "../../native/netlink/routes.ts";
import { listOwnRules } from "../../native/netlink/rules.ts";
import type { NetlinkSocket } from "../../native/netlink/socket.ts";
import { listTable } from "../../native/nftables/listing.ts";
import { recoverOthersModes } from "../site/host.ts";
import type { Member } from "../slices/members.ts";
import type { SiteMemory } from "../store/memory.ts";

/** Returns the devices that our routing rules and routes show to have been attached to a slice. */
function membersInKernel(socket: NetlinkSocket, claim: Claim, { devices }: Network): Member[] {
  const rules = listOwnRules(socket, claim.routeProtocol);
  const routes = listOwnRoutes(socket, claim.routeProtocol, devices);
  return rules.flatMap(({ priority, inputDevice: device, action: table }): Member[] => {
    if (priority !== rulePriority(claim, "sliceByDevice") || !device || isTunnelDeviceName(device)) return [];
    const own = routes.filter((route) => route.table === table);
    const subnet = own.find(({ metric }) => metric === routeMetrics.lastResort)?.destination;
    const local = own.find((route) => route.device === device);
    // The kernel deletes the routes of a device that is down, so fall back to the device's own network.
    const [network] = prefixesOf(devices.get(device), 4).map(networkOf);
    const localSubnet = local?.destination ?? network;
    if (!subnet || !localSubnet) return [];
    // Only an attached device has closed ranges beyond its own network. One that was only reserved for a slice has
    // none.
    const wasAttached = rules.some(
      ({ action, inputDevice, to }) => action === table && inputDevice === loopback && to && !contains(localSubnet, to),
    );
    return wasAttached ? [{ device, subnet, localSubnet, via: local?.via, wasAttached }] : [];
  });
}

/**
 * Returns the memory plus the members and forwarding modes that only the kernel still has, because site.json was lost
 * or could not be written.
 */
export function recoverFromKernel(
  memory: SiteMemory,
  socket: NetlinkSocket,
  claim: Claim,
  network: Network,
): SiteMemory {
  const isNew = ({ device }: Member): boolean => !memory.members.some((known) => known.device === device);
  const held = listTable(claim.nftTable);
  const hasRun = held !== undefined || listOwnRules(socket, claim.routeProtocol).length > 0;
  return {
    ...memory,
    members: [...memory.members, ...membersInKernel(socket, claim, network).filter(isNew)],
    othersModes: recoverOthersModes(memory, held, hasRun, network),
  };
}
