// The IPsec tunnels of a site, checked and numbered, and what only a running strongSwan knows of them.
import type { Subject } from "../../native/errors/problem.ts";
import type { Address, Prefix } from "../../native/net/address.ts";
import type { DeviceName } from "../../native/net/device-name.ts";
import type { AgreedSelectors } from "./agreed.ts";

/** Both kinds hold a secret, which only strongSwan may be given. Certificates and keys are PEM. */
export type IpsecCredentials =
  | { method: "psk"; sharedKey: string }
  | {
      method: "pubkey";
      certificate: string;
      privateKey: string;
      /** The CAs that may have signed the peer's certificate. */
      authorities: string[];
      /** The CAs between `certificate` and its root, if they were given with it. */
      intermediates: string[];
      validUntilMs: number;
    };

/** A traffic selector. */
export interface Selector {
  subnet: Prefix;
  /** As strongSwan takes it, with any protocol and port: `192.0.2.0/24[6/443]`. */
  text: string;
}

/** Addresses that peers are given. */
export interface AddressPool {
  /** It follows from `text`, so tunnels with the same pool share it. */
  name: string;
  /** As strongSwan takes it: a subnet, or FROM-TO. */
  text: string;
  /** Exactly the same addresses. */
  subnets: Prefix[];
}

/** The scripts that the CNF ships. None is run: the plan does what they did. */
export type Updown = "vti" | "overlay" | "firewall";

/** One of a resource's `connections`, which is a CHILD_SA. */
export interface IpsecChild {
  /** Unique in its tunnel. It has only letters, digits, `_`, `-` and `.`. */
  name: string;
  mode: "tunnel" | "transport";
  /** Always `none` in a tunnel with no `remote`. */
  startAction: "start" | "trap" | "none";
  /** Empty is strongSwan's `dynamic`: that end's virtual address, or else its own. */
  local: Selector[];
  remote: Selector[];
  /** For ESP, as strongSwan takes them. It is never empty, and never has `default`. */
  proposals: string[];
  updown?: Updown;
  /** `local_firewall: no`. The zones' policies then judge its traffic as a WAN's. */
  isLeftToZones: boolean;
}

/** An IpsecSite or an IpsecHost, which is an IKEv2 connection. */
export interface IpsecTunnel {
  /** Unique at the site, such as `site-office`. It has only letters, digits, `_`, `-` and `.`. */
  id: string;
  /** The resource's name, and the resource. */
  name: string;
  subject: Subject;
  /** An address or a host name. Undefined takes calls from anywhere. */
  remote?: string;
  /** Undefined is the address, or the certificate's subject. */
  localId?: string;
  /** Undefined is any identity that the credentials prove. */
  remoteId?: string;
  credentials: IpsecCredentials;
  /** For IKE, as strongSwan takes them. It is never empty, and never has `default`. */
  proposals: string[];
  /** The virtual addresses to ask for. `0.0.0.0` and `::` ask for any. */
  virtualAddresses: Address[];
  pools: AddressPool[];
  children: IpsecChild[];
  isRouteBased: boolean;
  /** Where its clear packets enter and leave. Policy-based tunnels share one, and in user space all do. */
  device: DeviceName;
  /** That of `device` with ESP in the kernel, for both directions of each child in tunnel mode. */
  interfaceId: number;
}

/** Whether this site begins some connection of the tunnel, at once or on demand. */
export function dials({ children }: IpsecTunnel): boolean {
  return children.some(({ startAction }) => startAction !== "none");
}

/** Where packets are encrypted. `kernel` needs both ESP and XFRM interfaces. */
export type EspPlace = "kernel" | "userspace";

/** What a tunnel's IKE_SAs have now. */
export interface TunnelFacts {
  /** This host's end. */
  localAddress?: Address;
  /** The peers' outer addresses. */
  peerAddresses: Address[];
  /** Those that the peer has given to this host. */
  virtualAddresses: Address[];
  /** Each child SA's, which the peer may have narrowed. */
  agreed: AgreedSelectors[];
}

/** A change of these needs a pass. */
export interface IpsecFacts {
  /** Undefined until the kernel has been asked. The subnets are closed meanwhile. */
  esp?: EspPlace;
  /** By the tunnel's id. */
  tunnels: ReadonlyMap<string, TunnelFacts>;
  /** What the host names of peers have resolved to. It has only those whose own address is protected. */
  names?: ReadonlyMap<string, Address[]>;
}

export const noIpsecFacts: IpsecFacts = { tunnels: new Map() };

/** A route of the main table by a device that has no default route, such as one to a router on a LAN. */
export interface InnerRoute {
  destination: Prefix;
  device: DeviceName;
}

/** Where the traffic for some addresses must go. */
export interface ProtectedFlow {
  /** The resource that asks for it. */
  object: string;
  /** As the resource states it. */
  subnet: Prefix;
  /** The subnet without the networks that are on this side. */
  destinations: Prefix[];
  /** Only if the subnet stands for the Internet. Undefined is every source. */
  sources?: Prefix[];
  /** Undefined if no tunnel can carry it, so that it is only refused. */
  device?: DeviceName;
  /** The address that this host sends from. */
  ownAddress?: Address;
}

export interface Tunnels {
  /** Those that strongSwan is to run. With none, it does not run. */
  tunnels: IpsecTunnel[];
  /** Those of all good tunnels, also of one that cannot run here. */
  devices: DeviceName[];
  /** Some resource asks for a virtual address, even if it is refused. */
  asksVirtual: boolean;
  /** One of those also has a remote subnet that stands for the Internet. */
  asksVirtualForInternet: boolean;
  facts: IpsecFacts;
}

/** A resource of which no version runs. */
export type RefusedTunnel = Pick<IpsecTunnel, "subject" | "name" | "remote">;

export interface Ipsec extends Tunnels {
  refused: RefusedTunnel[];
  /** The peers in transport mode, which has no device and no flow. */
  transportPeers: Address[];
  /** The WANs' next hops that lie in a remote subnet. This host still reaches them outside the tunnel. */
  nextHops: Address[];
  /** Of every resource, also of one that is refused. */
  flows: ProtectedFlow[];
  /** The parts of remote subnets that no flow has, as they are this site's. Each must not leave by its `closedOn`. */
  leftOut: { subnets: Prefix[]; closedOn: DeviceName[] }[];
}
