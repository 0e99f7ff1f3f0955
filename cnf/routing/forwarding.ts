import type { HostSetting } from "../../native/converge/state.ts";
import type { Network } from "../../native/values/network.ts";
import type { Wan } from "../model.ts";
import type { Roles } from "../roles.ts";

export const ipv4Forwarding: HostSetting = { sysctl: "net/ipv4/ip_forward", value: 1 };

/** In the order that they must be set. */
export function planForwarding(wans: readonly Wan[], roles: Roles, network: Network): HostSetting[] {
  const ipv6Wans = wans.filter(({ family, device }) => family === 6 && network.devices.has(device));
  if (ipv6Wans.length === 0) return [ipv4Forwarding];
  // The hosts on a pod's LAN or in a slice must not become this host's routers.
  const untrusted = [...roles.attachments, ...roles.lans.filter((name) => roles.annotated.includes(name))];
  const routed = network.defaultRoutes.filter(({ family, device }) => family === 6 && !untrusted.includes(device));
  // A router ignores router advertisements unless this is 2, and would lose the routes that came from them.
  const advertised = [...ipv6Wans, ...routed].map(({ device }) => ({
    sysctl: `net/ipv6/conf/${device}/accept_ra`,
    value: 2,
    unless: 0,
  }));
  return [ipv4Forwarding, ...advertised, { sysctl: "net/ipv6/conf/all/forwarding", value: 1 }];
}
