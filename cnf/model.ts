import type { Address, Family } from "../native/values/address.ts";
import type { DeviceName } from "../native/values/device-name.ts";

export interface Tracking {
  targets: Address[];
  /** How many targets must answer for a round to be good. */
  reliability: number;
  intervalMs: number;
  /** Bad rounds in a row that take a link out, and good ones that bring it back. */
  down: number;
  up: number;
}

/** One address family of an uplink device, as an mwan3 interface is. */
export interface Wan {
  name: string;
  device: DeviceName;
  family: Family;
  nextHop?: Address;
  /** The next hop was learnt from a default route. */
  learned: boolean;
  /** Has no next hop, but a default route: a point-to-point link. */
  direct: boolean;
  metric: number;
  weight: number;
  uploadKbps?: number;
  tracking: Tracking;
}

export interface NumberedWan extends Wan {
  /** Gives its mark and its table. */
  number: number;
}

export interface PortOpening {
  protocol: "tcp" | "udp";
  port: number;
}

/** The devices by what they are for. None is in two of the first four lists. */
export interface Roles {
  wans: DeviceName[];
  lans: DeviceName[];
  attachments: DeviceName[];
  /** The default route's device, when there is no WAN. It carries tunnels only. */
  implicitUplinks: DeviceName[];
  /** Listed in the pod's annotations, and so wholly ours to filter. */
  annotated: DeviceName[];
}

export interface LinkHealth {
  /** The device is there, with carrier, an address and a way out. */
  usable: boolean;
  /** Usable, and the probes agree. */
  online: boolean;
}
