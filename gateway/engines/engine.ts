import type { ChannelStats, PacketCount, Standby } from "../../native/channel/messages.ts";
import type { Address, Prefix } from "../../native/net/address.ts";
import type { DeviceName } from "../../native/net/device-name.ts";
import type { OpenVpnProfile } from "../credentials/openvpn-profile.ts";
import type { WireGuardProfile } from "../credentials/wireguard-profile.ts";
import type { Pairing, Slice } from "../slices/model.ts";
import type { Pushes } from "./pushes.ts";

interface CommonSpec extends Pick<Pairing, "role" | "protocol" | "local" | "remote"> {
  /** The same for all paths of a gateway. */
  gatewayKey: string;
  /** A device of the tunnel's kind that exists and is up. */
  device: DeviceName;
  deviceIndex: number;
  port: number;
  /** The firewall mark of the tunnel's socket. */
  mark: number;
  /** Counts the restarts that the tunnel has asked for. */
  restarts: number;
}

export interface OpenVpnSpec extends CommonSpec {
  type: "OpenVPN";
  profile: OpenVpnProfile;
  renegotiateSeconds: number;
  /** The options that a server pushes. Empty for a client. */
  pushes: Pushes;
}

export interface WireGuardSpec extends CommonSpec {
  type: "Wireguard";
  profile: WireGuardProfile;
}

/** The configuration of one tunnel. If any of it changes, the tunnel is restarted. */
export type TunnelSpec = OpenVpnSpec | WireGuardSpec;

export type SliceClasses = Pick<Slice, "multipath" | "classes">;

/** How the built-in engine sends on a tunnel. It changes with no restart. */
export interface Sending {
  /** The largest GSO packet. */
  burstBytes: number;
  standby: Standby;
  classes: SliceClasses;
}

/** Why the built-in engine refused a packet or a handshake. */
export type Refusal = keyof ChannelStats["refused"] | "certificate";

/** Which engine runs a tunnel now, and what it reports of itself. */
export interface EngineStatus extends Partial<Record<PacketCount, number>> {
  engine: string;
  /** Why that is not the engine that was asked for. */
  fallback?: string;
  offloads?: string[];
  refused?: Record<Refusal, number>;
}

export type TunnelReport =
  | {
      state: "connecting";
      lastError?: string;
      /** Its process is not running yet, so the peer cannot have answered. */
      isStarting?: boolean;
      /** A handshake is under way. */
      isAnswered?: boolean;
    }
  | {
      state: "connected";
      /** It refuses some of the sources that it was last given, until it is started again. */
      needsRestart?: boolean;
      cipher?: string;
      /** The address that a server was reached at. */
      localAddress?: Address;
      receivedBytes: number;
      sentBytes: number;
      /** "ready" if the session can carry `duplicate` and `resend`, or why the peer cannot. Only the built-in engine has it. */
      multipath?: string;
      /** How many copies it has carried of other paths' packets. Its device does not count those. */
      copies?: number;
    };

export interface Tunnel {
  readonly report: TunnelReport;
  readonly engineStatus: EngineStatus;
  /** Absent on an engine that sends each packet once and as it comes. */
  setSending?(sending: Sending): void;
  /** Sets the sources that the peer's packets may have, beside its tunnel address. */
  allowSources(sources: readonly Prefix[]): void;
  /** Makes a client drop its connection and dial this address from now on. A client is idle until the first call. */
  dial(address: Address): void;
  stop(): Promise<void>;
}

/** An implementation of one kind of tunnel. Routing, QoS, probing and status work the same with each. */
export interface Engine<Spec extends TunnelSpec> {
  readonly name: string;
  /** Starts a tunnel. It reconnects until it is stopped, and calls `onChange` when its state changes. */
  start(spec: Spec, sources: readonly Prefix[], onChange: () => void): Tunnel;
}

/** The engine for each type of gateway. */
export interface Engines {
  OpenVPN: Engine<OpenVpnSpec>;
  Wireguard: Engine<WireGuardSpec>;
}
