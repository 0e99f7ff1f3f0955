// All that this folder needs from outside. The daemon plugs in the kernel and the real clock, the simulator its own.
import type { Address } from "../../native/net/address.ts";
import type { StoredKeys } from "../credentials/keyring.ts";
import type { Profile } from "../credentials/profile.ts";
import type { TunnelReport } from "../engines/engine.ts";
import type { Path } from "../slices/model.ts";
import type { Uplink } from "./uplinks.ts";

export interface Alarm {
  /** The alarm rings once, at the earliest time asked for. For a time that has passed, it rings after pending input. */
  ringBy(dueMs: number): void;
  stop(): void;
}

export interface Clock {
  /** Monotonic time. All times in this folder are by this clock. */
  nowMs(): number;
  /** Unix time, which can step. Only the ages of keys use it, as they must outlast a restart. */
  wallMs(): number;
  /** When to repeat a periodic job, at most `intervalMs` after `lastMs`, so that it shares a wake-up with others. */
  nextBeatMs(lastMs: number, intervalMs: number, offsetMs?: number): number;
  alarm(onRing: () => void): Alarm;
  /** Runs `action` once. It cannot be cancelled, and does not keep the process alive. */
  after(delayMs: number, action: () => void): void;
}

/** Carries ICMP echoes through one tunnel. The peer's kernel answers them, whatever runs there. */
export interface ProbeSocket {
  /** Sends an echo request. Returns a function that stops waiting for the answer. */
  send(payload: Buffer, onAnswer: () => void): () => void;
  /** Delivers all that has arrived, before it returns. */
  drain(): void;
  close(): void;
}

export interface ProbeTransport {
  /**
   * `onEcho` is called for each echo packet that arrives: with the payload for a request, and with none for an answer.
   * Returns undefined if the device has gone.
   */
  open(path: Path, deviceIndex: number, onEcho: (request: Buffer | undefined) => void): ProbeSocket | undefined;
}

export interface PacketCounts {
  received: number;
  sent: number;
}

/** By device index. */
export type DeviceCounts = ReadonlyMap<number, PacketCounts>;

export interface QueueState {
  drops: number;
  backlogBytes: number;
}

export interface TcpSegments {
  /** Names the connection, for the next reading. */
  id: Buffer;
  sent: number;
  lost: number;
}

/** No reading throws. One that fails gives nothing, or zeros. */
export interface Counters {
  packets(): DeviceCounts;
  /** The sum of this host's queues that the path's probes pass. */
  queues(path: Path, uplink: Uplink | undefined): QueueState;
  /** Those of a TCP tunnel's connection. With no `id`, the connection is searched for, which is slow. */
  tcpSegments(path: Path, id: Buffer | undefined): TcpSegments | undefined;
}

/** How one path's tunnel is to run. */
export interface TunnelPlan {
  path: Path;
  /** The keys. The tunnel is started again when they change. */
  profile: Profile;
  /** It is also started again when this changes. */
  restarts: number;
  /** For a client that has a usable WAN. It dials again whenever `count` changes. */
  dial: { address: Address; count: number } | undefined;
  uplink: Uplink | undefined;
  /** Its place among the paths that may carry copies and repairs, from 1. 0 if it may not. */
  standbyRank: number;
  mtu: number;
  /** Its WAN at either end is metered. */
  isMetered: boolean;
  /** Its WAN at either end has used up its `monthlyMegabytes`. */
  isOverBudget: boolean;
}

export interface TunnelControl {
  report(path: Path): TunnelReport;
  /** Keeps exactly these tunnels running. */
  run(plans: readonly TunnelPlan[]): void;
  /** Gives some of them new plans, and leaves the others as they are. */
  update(plans: readonly TunnelPlan[]): void;
}

/** The keys that outlast a restart, by gateway key. */
export interface KeyStore {
  readonly value: ReadonlyMap<string, StoredKeys>;
  /** Set while the last save has failed. */
  readonly problem: object | undefined;
  save(keys: ReadonlyMap<string, StoredKeys>): void;
}

/** The peer channel. Probes tell a peer when to read it. */
export interface ChannelPort {
  /** Changes whenever this site has something new for the slice's peers. */
  revision(slice: string): number;
  /** Called at each review with the gateway's active path, if it is up, and with `Peer.announced`. */
  observe(gatewayKey: string, path: Path | undefined, announced: string | undefined): void;
}

/** How this gateway stands to a second one at its site. Call `PathManager.announce` after a change. */
export interface PartnerPort {
  /** The second one would take over if this one died. */
  readonly hasStandby: boolean;
  /** The peers must hear only the second one's reports, as both have paths during a handover. */
  readonly isQuiet: boolean;
}

export interface PathPorts {
  clock: Clock;
  probes: ProbeTransport;
  counters: Counters;
  tunnels: TunnelControl;
  keyStore: KeyStore;
  channel: ChannelPort;
  partner: PartnerPort;
  /** A random whole number from 0 to `count - 1`. */
  randomBelow(count: number): number;
  /** Whether key rotation or a handover has asked for traffic to leave the path. */
  isRetiring(path: Path): boolean;
  /** Whether packets can take another path than the route's. False if the kernel cannot do that, undefined until it does. */
  canRedirect(): boolean | undefined;
  /** Whether nftables can hash flows into buckets. */
  canHash(): boolean;
}
