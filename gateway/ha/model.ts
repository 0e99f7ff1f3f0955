// What the daemon and its election thread tell each other. All of it is plain data.
import type { Address } from "../../native/net/address.ts";
import type { DeviceName } from "../../native/net/device-name.ts";
import type { Election, HaRole } from "./election.ts";
import type { HaNetwork } from "./fitness.ts";
import type { Standing } from "./heartbeat.ts";

export interface HeartbeatKey {
  id: string;
  heartbeats: Uint8Array;
}

/** A UDP socket for heartbeats, and where they go from it. */
export interface UdpLink {
  address: Address;
  port: number;
  peers: Address[];
  /** It also answers a daemon that calls from elsewhere, as a new pod does. */
  acceptsAny: boolean;
}

export interface MemberInput {
  /** The newest first. There are two until the other gateway has the newest too. */
  keys: HeartbeatKey[];
  udpLinks: UdpLink[];
  /** The other pod's address has been asked for, and is not known yet. */
  awaitsPeers: boolean;
  networks: HaNetwork[];
  isEligible: boolean;
  isSynced: boolean;
  /** It has paths, and none is up. */
  arePathsDown: boolean;
  /** In a planned handover: the instance that is to take over. */
  successor?: number;
  /** In a planned handover: the shared addresses that this gateway has although it is a standby. */
  borrows?: "wans" | "all";
}

export interface PartnerReport extends Standing {
  keyId: string;
  /** The devices on which its Ethernet frames are heard. */
  devices: DeviceName[];
  /** The addresses from which its datagrams are heard, each with our own that it reaches. */
  addresses: { own: Address; peer: Address }[];
}

export interface MemberReport extends Pick<Election, "cause" | "isStarting" | "isDeferring"> {
  role: HaRole;
  faults: number;
  lost: DeviceName[];
  partners: PartnerReport[];
  /** A shared address that another host had when this daemon started, and still has. */
  taken?: { device: DeviceName; address: Address };
  /** While no partner is heard: a configured peer whose heartbeats are made with another key. */
  wrongKeyFrom?: string;
  /** Each completes "Could not …". */
  failures: string[];
}

/** A gateway that stops for good goes on alone, with no `ha`. */
export type Stop = "for a restart" | "for good";

export type MemberCommand =
  | { type: "input"; input: MemberInput }
  /** The main thread still runs. */
  | { type: "alive" }
  | { type: "announce" }
  | { type: "defer"; forMs: number }
  | { type: "stop"; how: Stop };
