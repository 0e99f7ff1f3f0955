// With br_netfilter, which Docker and Kubernetes turn on, frames that a bridge only switches pass the IP hooks too.
import type { Fragment } from "../../native/converge/state.ts";
import type { Device, Network } from "../../native/net/network.ts";
import { device, devices, macAddress, nft, type Nft } from "../../native/nftables/syntax.ts";
import type { Roles } from "../roles.ts";

/** Lets those frames pass all of our chains, on every bridge that is no LAN or attachment. */
export function planSwitched({ lans, attachments }: Roles, network: Network): Fragment {
  const inside = [...lans, ...attachments];
  const bridges = [...network.devices.values()].filter(
    ({ name, isBridge, mac }) => isBridge && mac && !inside.includes(name),
  );
  if (bridges.length === 0) return {};
  const isForOther = ({ name, mac }: Device): Nft =>
    nft`iifname ${device(name)} ether daddr != ${macAddress(parseInt(mac, 16))}`;
  return {
    stages: {
      switchedIn: bridges.map((bridge) => nft`${isForOther(bridge)} accept`),
      // A frame for the address of one of the bridge's ports is routed, so the way out must be the same bridge.
      switchedForward: bridges.map((bridge) => nft`oifname ${device(bridge.name)} ${isForOther(bridge)} accept`),
      // This hook is not told where a switched frame came from.
      switchedOut: [nft`oifname ${devices(bridges.map(({ name }) => name))} meta iif 0 fib saddr type != local accept`],
    },
  };
}
