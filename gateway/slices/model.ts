import type { Subject } from "../../native/errors/problem.ts";
import type { Address, Prefix } from "../../native/net/address.ts";
import type { DeviceName } from "../../native/net/device-name.ts";
import type { QosProfile } from "../../tc/profile.ts";
import type { Profile, Role } from "../credentials/profile.ts";
import type { MultipathMode, TrafficClass } from "./classes.ts";
import type { AllowedAddresses, Topology } from "./topology/model.ts";
import type { Protocol, TunnelKind } from "./tunnel-kinds.ts";

export type { Protocol };

export interface GatewayEnd {
  gatewayName: string;
  subnet: Prefix;
  vpnIp: Address;
}

/** All that it takes to run a gateway's tunnels. */
export interface Pairing {
  role: Role;
  kind: TunnelKind;
  protocol: Protocol;
  local: GatewayEnd;
  remote: GatewayEnd;
  /** The server's, one for each path. Empty for a server that is to choose them. */
  ports: number[];
  /** Where a client dials, best first: as written, and with host names resolved. */
  hosts: string[];
  addresses: Address[];
  profile: Profile;
  /** Its resource has `routeEntireSliceSubnet`. */
  isRelay: boolean;
}

export type Readiness =
  { state: "ready"; pairing: Pairing } | { state: "pending" | "invalid" | "disabled"; reason: string };

export interface Gateway {
  key: string;
  name: string;
  subject: Subject;
  slice: string;
  /** This field and the next two may be missing if the gateway is invalid. */
  role?: Role;
  peer?: string;
  remoteSubnet?: Prefix;
  readiness: Readiness;
  /** Undefined if it does not run, or its slice has no topology. */
  allowed?: AllowedAddresses;
  /** From the settings. 0 or undefined is no ceiling but the slice's. */
  peerCeilingKbps?: number;
}

export interface Slice {
  name: string;
  subject: Subject;
  subnet: Prefix;
  /** This cluster's part of it. */
  localSubnet?: Prefix;
  qos: QosProfile;
  attachment?: DeviceName;
  /** A router on the attachment that the local subnet lies behind. */
  via?: Address;
  /** From the settings: the largest packet to put into a tunnel. */
  mtu?: number;
  /** From the settings: an upstream client is pushed our keepalive, and not what its own server would push. */
  shortKeepalive?: boolean;
  /** From the settings: its peers may run `speedtest` against this site. */
  allowSpeedtest?: boolean;
  /**
   * The ranges that may be reached only through the slice's tunnels. They cover `subnet` and `routes`, except where those conflict
   * with another network of this host.
   */
  closedRanges: Prefix[];
  topology?: Topology;
  /** How the traffic that is in no class uses a gateway's paths. */
  multipath: MultipathMode;
  classes: TrafficClass[];
}

export interface NumberedSlice extends Slice {
  number: number;
}

/** One tunnel of a gateway. */
export interface Path {
  key: string;
  /** Its place in the gateway's order of preference. */
  id: number;
  number: number;
  /** From 0 to 3. Unlike `id`, it stays as it is when the gateway's other ports come and go. */
  slot: number;
  device: DeviceName;
  mtu: number;
  port: number;
  /**
   * The tunnel's addresses on this host. nftables maps the two vpnIps to them, because the vpnIps are the same on every
   * tunnel of a slice.
   */
  linkLocal: { local: Address; peer: Address };
  gatewayKey: string;
  /** The gateway, for problems. */
  subject: Subject;
  pairing: Pairing;
  allowed: AllowedAddresses;
  /** The lower of the slice's ceiling and the peer's. 0 is unshaped. */
  ceilingKbps: number;
  slice: NumberedSlice;
}
