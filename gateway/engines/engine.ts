import type { Tally } from "../../native/channel/messages.ts";
import type { Address } from "../../native/net/address.ts";
import type { DeviceName } from "../../native/net/device-name.ts";
import type { Pairing } from "../slices/model.ts";
import type { Pushes } from "./pushes.ts";

/** One tunnel. If any of it changes, the tunnel is started again. */
export interface TunnelSpec extends Omit<Pairing, "ports" | "hosts" | "addresses"> {
  /** A TUN device that exists and is up. */
  device: DeviceName;
  deviceIndex: number;
  port: number;
  /** For the tunnel's socket. */
  mark: number;
  renegotiateSeconds: number;
  /** Only a server has any. */
  pushes: Pushes;
}

export type Refusal = keyof Tally["refused"] | "certificate";

/** What carries a tunnel now. */
export interface Carrier {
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
      cipher?: string;
      /** The address that a server was reached at. */
      localAddress?: Address;
      receivedBytes: number;
      sentBytes: number;
    };

export interface Tunnel {
  readonly report: TunnelReport;
  readonly carrier: Carrier;
  /** For an engine that can hand the kernel several packets as one: the most bytes that those may have. */
  limitBursts?(bytes: number): void;
  /** Ends a client's connection, if it has one, and dials this address from now on. It dials nothing until told. */
  dial(address: Address): void;
  stop(): Promise<void>;
}

/** What carries a path's packets. Routing, QoS, probing and status do not know which one runs. */
export interface Engine {
  readonly name: string;
  /** The tunnel keeps trying until it is stopped, and calls `onChange` when its state changes. */
  start(spec: TunnelSpec, onChange: () => void): Tunnel;
}
