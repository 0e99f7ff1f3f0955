// The addresses at the two ends of a tunnel, and the flow that a packet belongs to.
import { distinct } from "../../native/collections/diff.ts";
import { isWithin, lengthOf, parseAddress, prefixFrom, type Address, type Prefix } from "../../native/net/address.ts";
import type { DeviceName } from "../../native/net/device-name.ts";
import { mainTable, type Route } from "../../native/net/routing.ts";
import type { Roles } from "../roles.ts";
import { absentDevice } from "./devices.ts";
import type { Ipsec, IpsecChild, IpsecFacts, IpsecTunnel, ProtectedFlow } from "./model.ts";
import { isWide } from "./selectors.ts";
import { subnetsOf } from "./user-space.ts";

/** The devices on which a packet is on the Internet. */
export function outsideDevices({ wans, retired, implicitUplinks }: Roles): DeviceName[] {
  return [...wans, ...retired, ...implicitUplinks];
}

/** The addresses that a `remote` stands for, whether or not its tunnel is up. */
export function addressesOfRemote(remote: string | undefined, { names }: IpsecFacts): Address[] {
  return remote === undefined ? [] : [parseAddress(remote) ?? names?.get(remote) ?? []].flat();
}

/** The addresses that the peer has, or is known to call from. */
export function peersOf({ id, remote }: IpsecTunnel, facts: IpsecFacts): Address[] {
  const given = parseAddress(remote ?? "");
  if (given) return [given];
  return distinct([...addressesOfRemote(remote, facts), ...(facts.tunnels.get(id)?.peerAddresses ?? [])]);
}

/** What a connection leads to. With no `remote_subnet` that is the pools, or else the peer itself. */
export function remoteSubnetsOf(tunnel: IpsecTunnel, child: IpsecChild, facts: IpsecFacts): Prefix[] {
  const stated = [...subnetsOf(child.remote), ...tunnel.pools.flatMap(({ subnets }) => subnets)];
  return stated.length > 0 ? stated : peersOf(tunnel, facts).map((address) => prefixFrom(address));
}

/** With no `local_subnet` it is the virtual addresses, or else this end's own. Those are known only while it is up. */
export function localSubnetsOf({ id, virtualAddresses }: IpsecTunnel, child: IpsecChild, facts: IpsecFacts): Prefix[] {
  const live = facts.tunnels.get(id);
  const own = virtualAddresses.length > 0 ? live?.virtualAddresses : live?.localAddress && [live.localAddress];
  return child.local.length > 0 ? subnetsOf(child.local) : (own ?? []).map((address) => prefixFrom(address));
}

/** A CNFRoute of the main table by a tunnel's device. It is routed and guarded as a remote subnet is. */
export function isTunnelRoute({ table, device }: Route, ipsec: Pick<Ipsec, "devices">): boolean {
  return table === mainTable && isTunnelDevice(device, ipsec);
}

export function isTunnelDevice(device: DeviceName | undefined, { devices }: Pick<Ipsec, "devices">): boolean {
  return device !== undefined && (device === absentDevice || devices.includes(device));
}

/** The peers' subnets that use this site's WANs, and the device that they come by. Undefined if none does. */
export function internetGuests({ tunnels, facts }: Ipsec): { device: DeviceName; subnets: Prefix[] } | undefined {
  const policyBased = tunnels.filter(({ isRouteBased }) => !isRouteBased);
  const subnets = policyBased
    .flatMap((tunnel) =>
      tunnel.children.flatMap((child) =>
        subnetsOf(child.local).some(isWide) ? remoteSubnetsOf(tunnel, child, facts) : [],
      ),
    )
    .filter((subnet) => !isWide(subnet));
  return policyBased[0] && subnets.length > 0 ? { device: policyBased[0].device, subnets } : undefined;
}

/** In the order of their routing rules. All but the first lead to the Internet. */
const flowKinds = [
  "toSubnet",
  "fromSubnets",
  // The same, but its tunnel does not run.
  "fromSubnetsRefused",
  // From every LAN and attachment, whatever the source address.
  "fromLans",
] as const;
export type FlowKind = (typeof flowKinds)[number];

export function kindOf({ sources, device }: ProtectedFlow): FlowKind {
  if (!sources) return "toSubnet";
  if (sources.some(isWide)) return "fromLans";
  return device ? "fromSubnets" : "fromSubnetsRefused";
}

/** Returns the flow that a packet belongs to, as routing chooses it: by its kind, and then by the narrowest subnet. */
export function flowOf({ flows }: Ipsec, source: Address, destination: Address): ProtectedFlow | undefined {
  const rank = (flow: ProtectedFlow): number => flowKinds.indexOf(kindOf(flow));
  return flows
    .filter(
      ({ sources, destinations }) => isWithin(destinations, destination) && (!sources || isWithin(sources, source)),
    )
    .sort((one, other) => rank(one) - rank(other) || lengthOf(other.subnet) - lengthOf(one.subnet))[0];
}
