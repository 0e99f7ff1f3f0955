import type { DeviceInventory } from "../../cnf/routing/inventory.ts";
import { interfaceSubject, problem, type Problem } from "../../native/errors/problem.ts";
import { families } from "../../native/net/address.ts";
import { isTunnelDeviceName, loopback, userSpaceIpsecDevice } from "../../native/net/device-name.ts";
import { prefixesOf } from "../../native/net/network.ts";

/**
 * Warns if a pod's default route is on an annotated device. The pod's own traffic does not fail over, and by that route
 * it does not reach the cluster either.
 */
export function movedDefaultRoutes({ podDevices, network }: DeviceInventory): Problem[] {
  const annotated = podDevices.map(({ name }) => name);
  const others = [...network.devices.values()].filter(
    ({ name, interfaceId }) =>
      name !== loopback &&
      name !== userSpaceIpsecDevice &&
      !interfaceId &&
      !isTunnelDeviceName(name) &&
      !annotated.includes(name),
  );
  return families.flatMap((family) => {
    const cluster = others.find((device) => prefixesOf(device, family).length > 0);
    const device = network.defaultRoutes.find((route) => route.family === family)?.device;
    if (!cluster || !device || !annotated.includes(device)) return [];
    const message =
      `The pod's IPv${family} default route is on ${device} and not on ${cluster.name}, so the API server, DNS, the kubelet's probes and Services' replies go that way. ` +
      `Take default-route, defaultGateway or the IPAM's default route off that network, and set wans.${device}.nextHop.`;
    return problem("default-route-moved", interfaceSubject(device), message);
  });
}
