import type { NumberedWan } from "../../../cnf/model.ts";
import type { Address, Prefix } from "../../../native/net/address.ts";
import type { DeviceName } from "../../../native/net/device-name.ts";

/** A LAN that takes part in a slice. */
export interface Share {
  subnet: Prefix;
  /** What peers see. It is `subnet` if the LAN is shared as it is. */
  as: Prefix;
  /** The LANs that the subnet is on, or behind. */
  devices: DeviceName[];
}

/** One `allow` entry, with its names resolved. */
export interface Permit {
  /** Its place in the list. */
  index: number;
  sources: Prefix[];
  destinations: Prefix[];
  /** It lists `gateway`. */
  opensGateway: boolean;
  /** Empty is every protocol. */
  protocols: number[];
  /** Undefined is every port. */
  ports?: [first: number, last: number][];
}

/** One of this host's addresses in a slice. */
export interface OwnAddress {
  /** As a device has it. */
  real: Address;
  /** As peers see it. */
  seen: Address;
}

/** What a slice does beyond joining this site's part to each peer's. A slice that does no more has none. */
export interface Topology {
  shares: Share[];
  /** The subnets behind peers. */
  routes: { peer: string; subnet: Prefix }[];
  transit: boolean;
  relay?: { peer: string; gatewayKey: string };
  /** Present if this site is an exit. `refused` is what peers reach through it only if `allow` lists it. */
  exit?: { refused: Prefix[]; ownAddresses: Address[] };
  /** A policy has one of the slice's peers as a member. */
  usesExit: boolean;
  /** Undefined if peers may open anything. */
  permits?: Permit[];
  allowAll: boolean;
  /** Every address that the slice carries: its subnet, `routes`, and the LANs that are shared as they are. */
  ranges: Prefix[];
  /** The attachment's come first. */
  ownAddresses: OwnAddress[];
  /** What other sources become on their way to a peer's exit. */
  source: Address;
}

/**
 * The addresses that may pass through one gateway, like WireGuard's AllowedIPs. Routes, the filter and the engines'
 * checks are all made from these.
 */
export interface AllowedAddresses {
  /** The peer's own: its part of the slice, and its `routes`. They are sources from it, and destinations towards it. */
  peer: Prefix[];
  /** If the peer is the relay, other sites' addresses, in the same way. They are never passed on to a third site. */
  relayed: Prefix[];
  /** This site's own: destinations from the peer, and sources towards it. */
  local: Prefix[];
  /** The policies' member that stands for this peer. Any source may then answer the connections that it was given. */
  exit?: NumberedWan;
}

/** What a site says that it will do for its peers. An older or an upstream peer says nothing, and so offers nothing. */
export interface Offers {
  transit: boolean;
  exit: boolean;
}

export const noOffers: Offers = { transit: false, exit: false };
