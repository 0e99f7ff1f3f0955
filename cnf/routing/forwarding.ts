import type { HostSetting } from "../../native/converge/state.ts";
import type { Network } from "../../native/values/network.ts";
import type { Wan } from "../model.ts";

/** In the order that they must be set. */
export function planForwarding(wans: readonly Wan[], network: Network): HostSetting[] {
  const ipv4 = { sysctl: "net/ipv4/ip_forward", value: 1 };
  const ipv6Wans = wans.filter(({ family, device }) => family === 6 && network.devices.has(device));
  if (ipv6Wans.length === 0) return [ipv4];
  // A router ignores router advertisements unless this is 2, and would lose the routes that came from them.
  const advertised = [...ipv6Wans, ...network.defaultRoutes.filter(({ family }) => family === 6)].map(({ device }) => ({
    sysctl: `net/ipv6/conf/${device}/accept_ra`,
    value: 2,
    unless: 0,
  }));
  return [ipv4, ...advertised, { sysctl: "net/ipv6/conf/all/forwarding", value: 1 }];
}
