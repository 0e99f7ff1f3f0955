// The REST API's answers. They are a public interface: add to them, and take nothing away.
import type { PlanEntry } from "../../native/converge/comparison.ts";
import type { Problem } from "../../native/values/problem.ts";
import type { QosProfile } from "../../tc/profile.ts";
import type { ClassStats } from "../../tc/stats.ts";
import type { PeerKind } from "../paths/peer.ts";
import type { Standing } from "../paths/report.ts";

export type { PlanEntry, Problem };

export interface InterfaceStatus {
  name: string;
  network?: string;
  role: "wan" | "lan" | "slice";
  addresses: string[];
  state: "online" | "offline" | "missing" | "disabled";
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
  state: "online" | "offline" | "disabled";
  reason?: string;
  nextHop?: string;
  metric: number;
  weight: number;
  active: boolean;
  metered: boolean;
  targets: string[];
  rttMs?: number;
  tracker?: TrackerStatus;
}

/** `state`, `score`, `lost` and `turn` are as mwan3 reports them. */
export interface TrackerStatus {
  state: "online" | "disconnecting" | "offline" | "connecting";
  method: string;
  score: number;
  lost: number;
  turn: number;
  /** Metered and unused, and so probed slowly. */
  standby: boolean;
  targets: { target: string; state: "up" | "down" | "skipped" | "unresolved" }[];
  quality?: { lossPercent: number; latencyMs: number; jitterMs: number };
}

export interface PolicyStatus {
  name: string;
  /** By a rule, or as the default. */
  inUse: boolean;
  lastResort: string;
  failback: boolean;
  /** `percent` is of the new connections of the member's family. `unfit` is the threshold that it fails. */
  members: { wan: string; metric: number; weight: number; percent: number; unfit?: string }[];
}

export interface Explanation {
  outcome: "wan" | "slice" | "routed" | "local" | "unreachable" | "blackhole" | "dropped" | "rejected";
  /** Where it arrives, and where it leaves. */
  interface?: string;
  device?: string;
  rule?: string;
  policy?: string;
  /** For the outcome `wan`: each WAN that may get it. */
  wans: { name: string; device: string; percent: number }[];
  slice?: string;
  gateway?: string;
  /** Why, in order. */
  steps: string[];
}

export interface PathStatus {
  id: number;
  /** The device that its packets leave by. A server knows it once the client has come; a client's path that is down has its first choice here. */
  wan?: string;
  /** The server's address that a client dials. */
  address?: string;
  state: "up" | "down";
  /** The worse of the two ends' verdicts. Traffic takes the path with the best. */
  standing: Standing;
  reason?: string;
  active: boolean;
  rttMs?: number;
  lossPercent?: number;
  jitterMs?: number;
  /** The largest packet that was found to pass. */
  mtu?: number;
  keys?: "newest" | "old";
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
  state: "up" | "degraded" | "down" | "pending" | "invalid" | "disabled";
  reason?: string;
  peerKind?: PeerKind;
  failovers?: number;
  mtu?: number;
  certificateExpires?: string;
  /** Present while older keys than the Secret's are kept. */
  oldKeysUntil?: string;
  paths: PathStatus[];
}

/** One HTB class. A WAN has `slice`, `other` and `probes`; a tunnel has `fast` and `bulk`. */
export interface QueueStatus extends ClassStats {
  device: string;
  class: "slice" | "other" | "probes" | "fast" | "bulk";
  slice?: string;
  gateway?: string;
}

export interface AppPod {
  name: string;
  namespace: string;
  podIp?: string;
  /** In the slice, and the pod's device that has it. */
  address: string;
  interface?: string;
}

export interface SliceStatus {
  name: string;
  interface?: string;
  subnet: string;
  localSubnet?: string;
  qos: QosProfile;
  appPods: AppPod[];
  /** As in the settings, but for the entries that are refused. `target` is what `to` resolves to. */
  expose: { address: string; port: number; protocol: string; to: string; target?: string }[];
  /** `podPort` is the Service's target port, and `source` the address that the peer sees. */
  reach: { service: string; port: number; protocol: string; to: string; podPort: number; source: string }[];
}

export interface Status {
  cluster: string;
  purpose?: string;
  ready: boolean;
  interfaces: InterfaceStatus[];
  wans: WanStatus[];
  policies: PolicyStatus[];
  /** With no WAN, the default route's device. */
  implicitUplink?: string;
  gateways: GatewayStatus[];
  slices: SliceStatus[];
  queues: QueueStatus[];
  problems: Problem[];
  kernel: { passes: number; bulkQueue?: "fq_codel" | "bfifo" };
}

export interface Event {
  id: number;
  time: string;
  type: "interface" | "policy" | "gateway" | "path" | "problem" | "problem-cleared";
  object: string;
  message: string;
}

export interface PlanReport {
  inSync: boolean;
  entries: PlanEntry[];
  problems: Problem[];
}
