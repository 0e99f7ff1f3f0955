// The REST API's answers. They are a public interface: add to them, and take nothing away.
import type { PlanEntry } from "../../native/converge/comparison.ts";
import type { Problem } from "../../native/values/problem.ts";
import type { QosProfile } from "../../tc/profile.ts";

export type { PlanEntry, Problem };

export interface InterfaceStatus {
  name: string;
  network?: string;
  role: "wan" | "lan" | "slice";
  addresses: string[];
  state: "online" | "offline" | "missing";
  /** Why it is not online. */
  reason?: string;
  /** The rest is for WANs, and describes IPv4 where a device has both families. */
  nextHop?: string;
  metric?: number;
  /** New connections go out here. */
  active?: boolean;
  rttMs?: number;
}

/** One address family of a WAN device. */
export interface WanStatus {
  name: string;
  device: string;
  family: "ipv4" | "ipv6";
  state: "online" | "offline";
  reason?: string;
  nextHop?: string;
  metric: number;
  weight: number;
  active: boolean;
  targets: string[];
  rttMs?: number;
}

export interface PathStatus {
  id: number;
  /** The device that its packets leave by. A server knows it once the client has come. */
  wan?: string;
  state: "up" | "down";
  reason?: string;
  active: boolean;
  rttMs?: number;
  engine: string;
  cipher?: string;
  device: string;
  protocol: "udp" | "tcp";
  port: number;
  /** Of the present connection. */
  receivedBytes?: number;
  sentBytes?: number;
}

export interface GatewayStatus {
  name: string;
  namespace?: string;
  slice: string;
  role?: "Server" | "Client";
  peer?: string;
  remoteSubnet?: string;
  state: "up" | "degraded" | "down" | "pending" | "invalid";
  reason?: string;
  paths: PathStatus[];
}

export interface SliceStatus {
  name: string;
  interface?: string;
  subnet: string;
  localSubnet?: string;
  qos: QosProfile;
  appPods: never[];
}

export interface Status {
  cluster: string;
  ready: boolean;
  interfaces: InterfaceStatus[];
  wans: WanStatus[];
  /** With no WAN, the default route's device. */
  implicitUplink?: string;
  gateways: GatewayStatus[];
  slices: SliceStatus[];
  problems: Problem[];
  kernel: { passes: number; bulkQueue?: "fq_codel" | "bfifo" };
}

export interface Event {
  id: number;
  time: string;
  type: "interface" | "gateway" | "path" | "problem" | "problem-cleared";
  object: string;
  message: string;
}

export interface PlanReport {
  inSync: boolean;
  entries: PlanEntry[];
  problems: Problem[];
}
