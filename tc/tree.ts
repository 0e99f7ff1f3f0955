import type { DeviceName } from "../native/net/device-name.ts";
import type { Nft } from "../native/nftables/syntax.ts";
import type { QosProfile } from "./profile.ts";

/** "SG". A root qdisc with this handle is ours. */
export const rootHandle = 0x5347_0000;
export const rootParent = 0xffff_ffff;

export function isOurHandle(handle: number): boolean {
  return handle >>> 16 === rootHandle >>> 16;
}

/** What nftables' `meta priority` or a socket's priority is set to, to pick a class. */
export const classIds = {
  trunk: rootHandle + 1,
  /** Probes on a WAN; probes and urgent inner traffic on a tunnel. */
  fast: rootHandle + 2,
  /** Whatever is not classified. */
  bulk: rootHandle + 3,
  /** Of a download: other traffic's small packets, such as a call's. */
  interactive: rootHandle + 4,
  slice: (sliceNumber: number): number => rootHandle + 0x100 + sliceNumber,
} as const;

/** Of the qdisc under a leaf class. */
export function queueHandle(classId: number): number {
  return (0x1000 + (classId & 0xffff)) * 0x10000;
}

/** Of the qdisc under that one, where that is a segmenter. */
export function innerQueueHandle(classId: number): number {
  return queueHandle(classId) + 0x1000_0000;
}

/** Of the queue for a WAN's other traffic. A qdisc cannot move, so each of its places has a handle of its own. */
export const otherTrafficHandles = {
  shaped: innerQueueHandle(classIds.bulk),
  unshaped: innerQueueHandle(classIds.bulk) + 0x1000_0000,
} as const;

/** In the kernel's own units, as anything rounded on the way would read back as endless drift. */
export type Queueing =
  | { kind: "htb-root"; defaultMinor: number }
  | {
      kind: "htb-class";
      rateBytes: number;
      ceilBytes: number;
      burstTicks: number;
      ceilBurstTicks: number;
      priority: number;
      overheadBytes: number;
    }
  | { kind: "bfifo"; limitBytes: number }
  /** A TBF far too fast to shape. It is there because it splits GSO packets, which HTB would undercharge. */
  | { kind: "segmenter"; limitBytes: number; packetTicks: number }
  | { kind: "fq_codel"; limitPackets: number }
  /** Any other kind. We make one only with the kernel's own options. */
  | { kind: "stock"; name: string };

export interface TreeNode {
  handle: number;
  parent: number;
  queueing: Queueing;
}

/** All that these devices send passes the IFB, with its `meta priority`, and then each device's own queues. */
export interface EgressFeed {
  hook: "egress";
  devices: DeviceName[];
  /**
   * nftables chooses the packets, and the devices get a filter that only matches. An IFB flags what it hands back, and
   * only a matching filter clears the flag. With it, a packet would skip the captures and filters at a veth's other end.
   */
  isByRules?: boolean;
}

/** What the device receives passes the IFB if one of the rules matches. A rule may set `meta priority`. */
export interface IngressFeed {
  hook: "ingress";
  device: DeviceName;
  rules: Nft[];
}

export const directions = ["upload", "download"] as const;
export type Direction = (typeof directions)[number];

/** One direction of a WAN whose rate is stated, with all that it takes to plan its tree for another rate. */
export interface Line {
  wan: DeviceName;
  direction: Direction;
  statedKbps: number;
  mtu: number;
  slices: readonly { number: number; qos: QosProfile }[];
}

export interface Tree {
  device: DeviceName;
  /** It also carries traffic that has nothing to do with a slice. */
  isShared: boolean;
  /** With this, `device` is an `ifbName`, and the shaper makes that device and its redirects. */
  feed?: EgressFeed | IngressFeed;
  line?: Line;
  /** Parents first. */
  nodes: TreeNode[];
}

/** The packet scheduler's tick; /proc/net/psched has shown this value since Linux 2.6.31. */
const tickNs = 64;

export function ticksToSend(bytes: number, rateBytes: number): number {
  return Math.min(0xffff_ffff, Math.ceil((bytes * 1e9) / rateBytes / tickNs));
}

export const segmenterRates = { rateBytes: 2_000_000_000, peakBytes: 4_000_000_000 } as const;
