import { everything, outermost, without, type Prefix } from "../../../native/net/address.ts";
import type { Pairing, Path, Slice } from "../model.ts";
import type { AllowedAddresses, Topology } from "./model.ts";

/** Returns this site's addresses in the slice, as peers see them. */
export function localRanges(localSubnet: Prefix, topology: Topology | undefined): Prefix[] {
  return topology ? outermost([localSubnet, ...topology.shares.map(({ as }) => as)]) : [localSubnet];
}

/** Returns the slice's addresses that are at other sites. */
export function remoteRanges({ subnet, localSubnet }: Slice, { routes }: Topology): Prefix[] {
  return [...without(subnet, localSubnet ? [localSubnet] : []), ...routes.map((route) => route.subnet)];
}

/** Returns the lists of a gateway that joins only its two parts of the slice. */
export function plainAllowed({ local, remote }: Pairing): AllowedAddresses {
  return { peer: [remote.subnet], relayed: [], local: [local.subnet] };
}

/** Returns every source that may come out of the path's tunnel, apart from the peer's tunnel address. */
export function allowedSources({ allowed: { peer, relayed, exit } }: Pick<Path, "allowed">): Prefix[] {
  if (exit) return [everything(4)];
  return peer.length + relayed.length === 1 ? peer : outermost([...peer, ...relayed]);
}
