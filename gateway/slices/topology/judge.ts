// What the filter does with a connection's first packet in a tunnel, for `explain`. It follows `plan-tunnels.ts`.
import { contains, isWithin, mapAddress, type Address } from "../../../native/net/address.ts";
import type { DeviceName } from "../../../native/net/device-name.ts";
import type { NumberedSlice, Path } from "../model.ts";
import { remoteRanges } from "./allowed.ts";
import type { Share } from "./model.ts";
import { permitMatches, permitsFor, type Request } from "./permits.ts";

/** `why` is a sentence. */
export type Arrival = { way: "refused"; why: string } | { way: "local" | "transit" | "exit"; why?: string };

function wayOf({ slice, allowed }: Path, { source, destination }: Request): Arrival {
  const { topology } = slice;
  const refuse = (why: string): Arrival => ({ way: "refused", why });
  const isOwn = isWithin(allowed.peer, source);
  const isKnown = isOwn || isWithin(allowed.relayed, source);
  if (isKnown && isWithin(allowed.local, destination)) return { way: "local" };
  if (!topology || !isKnown)
    return refuse("It comes from a tunnel, which lets only the peer's subnet reach this cluster's part of the slice.");
  if (!isOwn) return refuse("It has come through the relay, and is not for this site. No packet passes two relays.");
  if (!isWithin(topology.ranges, destination))
    return topology.exit
      ? { way: "exit" }
      : refuse(`Its destination is outside slice ${slice.name}, and this site is no exit.`);
  if (isWithin(allowed.peer, destination)) return refuse("Its destination is at the site that sent it.");
  return topology.transit ? { way: "transit" } : refuse("It is for another site, and this one carries no transit.");
}

/** Says where a connection that comes out of the path's tunnel may go. `isExposed`: `expose` takes its port. */
export function judgeArrival(path: Path, request: Request, isExposed: boolean): Arrival {
  const arrival = wayOf(path, request);
  const { name, topology } = path.slice;
  const permits = arrival.way !== "refused" && topology ? permitsFor(topology, request, isExposed) : undefined;
  if (!permits) return arrival;
  const permit = permits.find((one) => permitMatches(one, request));
  if (permit) return { ...arrival, why: `slices.${name}.allow[${permit.index}] lets it in.` };
  const isPrivate = arrival.way === "exit" && isWithin(topology?.exit?.refused ?? [], request.destination);
  return {
    way: "refused",
    why: isPrivate
      ? "An exit refuses private, shared and link-local addresses and its own, unless allow lists them."
      : `No entry of slices.${name}.allow lets it in.`,
  };
}

/** Whether the destination is at the path's peer itself. Only then may transit go into its tunnel. */
export function isPeersOwn({ allowed }: Path, destination: Address): boolean {
  return isWithin(allowed.peer, destination);
}

/** Whether the slice carries this address, at any site. */
export function isInSlice({ subnet, topology }: NumberedSlice, address: Address): boolean {
  return isWithin(topology?.ranges ?? [subnet], address);
}

/** Whether the packet is a shared LAN's, and for another site of the slice. */
export function isSharedTraffic(
  slice: NumberedSlice,
  { from, source, destination }: { from?: DeviceName; source: Address; destination: Address },
): boolean {
  const { topology } = slice;
  const isShared = ({ devices, subnet }: Share): boolean =>
    !!from && devices.includes(from) && contains(subnet, source);
  return (
    topology !== undefined && topology.shares.some(isShared) && isWithin(remoteRanges(slice, topology), destination)
  );
}

/** Returns the address that peers see for one of this site's. */
export function seenAddress({ topology }: NumberedSlice, real: Address): Address {
  const share = topology?.shares.find(({ subnet }) => contains(subnet, real));
  return share ? mapAddress(real, share.subnet, share.as) : real;
}

/** Whether this source, as peers see it, may be sent into the path's tunnel as one of this site's. */
export function isLocalSource({ allowed }: Path, seen: Address): boolean {
  return isWithin(allowed.local, seen);
}
