import type { HostSetting } from "../../native/converge/state.ts";
import type { Family } from "../../native/net/address.ts";
import { isTunnelDeviceName, loopback } from "../../native/net/device-name.ts";
import type { Network } from "../../native/net/network.ts";
import type { Wan } from "../model.ts";
import type { Roles } from "../roles.ts";

export const ipv4Forwarding: HostSetting = { sysctl: "net/ipv4/ip_forward", value: 1 };

/** The families in which forwarding is turned on. */
export function forwardedFamilies(wans: readonly Wan[], network: Network): Family[] {
  return wans.some(({ family, device }) => family === 6 && network.devices.has(device)) ? [4, 6] : [4];
}

/** A router ignores router advertisements unless this is 2, and would lose the routes that came from them. */
function keepAdvertisements(device: string): HostSetting {
  return { sysctl: `net/ipv6/conf/${device}/accept_ra`, value: 2, unless: 0 };
}

/** In the order that they must be set. */
export function planForwarding(wans: readonly Wan[], roles: Roles, network: Network): HostSetting[] {
  if (!forwardedFamilies(wans, network).includes(6)) return [ipv4Forwarding];
  const ipv6Wans = wans.filter(({ family, device }) => family === 6 && network.devices.has(device));
  // The hosts on a pod's LAN or in a slice must not become this host's routers.
  const untrusted = [...roles.attachments, ...roles.lans.filter((name) => roles.annotated.includes(name))];
  const routed = network.defaultRoutes.filter(({ family, device }) => family === 6 && !untrusted.includes(device));
  // A device that has heard no router yet, or does not exist yet, would have listened to one.
  const isTurnedOn = network.devices.get(loopback)?.forwards.includes(6) === false;
  const listening = [...network.devices.values()]
    .filter(({ name, acceptRa }) => acceptRa === 1 && name !== loopback && !isTunnelDeviceName(name))
    .flatMap(({ name }) => (untrusted.includes(name) || roles.lans.includes(name) ? [] : name));
  // A host's attachment may be made later, and take that over from `default`.
  const deafened = roles.attachments
    .filter((name) => roles.annotated.length === 0 && network.devices.get(name)?.acceptRa === 2)
    .map((name) => ({ ...keepAdvertisements(name), value: 1 }));
  return [
    ipv4Forwarding,
    ...deafened,
    ...[...ipv6Wans, ...routed].map(({ device }) => keepAdvertisements(device)),
    ...(isTurnedOn ? [...listening, "default"].map(keepAdvertisements) : []),
    { sysctl: "net/ipv6/conf/all/forwarding", value: 1 },
  ];
}
