import type { InnerRoute } from "../../cnf/ipsec/model.ts";
import { unlessRefused } from "../../native/errors/failure.ts";
import { families } from "../../native/net/address.ts";
import { isTunnelDeviceName, loopback } from "../../native/net/device-name.ts";
import { prefixesOf, type Network } from "../../native/net/network.ts";
import { listRoutesBy } from "../../native/netlink/routes.ts";
import type { NetlinkSocket } from "../../native/netlink/socket.ts";
import { limits } from "../../native/parsing/limits.ts";

/**
 * Reads the main table's routes to the networks behind this host, which an IPsec tunnel's remote subnet must not take.
 * The daemon hears no event for these, so it sees a change at its next audit.
 */
export function listInnerRoutes(socket: NetlinkSocket, { devices, defaultRoutes }: Network): InnerRoute[] {
  const inner = [...devices.values()].filter(
    ({ name, up }) =>
      up && name !== loopback && !isTunnelDeviceName(name) && !defaultRoutes.some(({ device }) => device === name),
  );
  return inner.flatMap((device) =>
    families
      .filter((family) => prefixesOf(device, family).length > 0)
      // The device may have gone since it was listed, and its routes with it.
      .flatMap((family) => unlessRefused(() => listRoutesBy(socket, device, family, limits.innerRoutes)) ?? [])
      .map(({ destination }) => ({ destination, device: device.name })),
  );
}
