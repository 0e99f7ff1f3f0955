import { Failure } from "../../../native/errors/failure.ts";
import type { WireGuardPeer } from "../../../native/netlink/wireguard.ts";

/** The daemon could not make a request, as for want of descriptors or of wg. That says nothing against the tunnel. */
export class RequestNotMade extends Failure {}

/**
 * The kernel's WireGuard or wireguard-go, for one device. One call is under way at a time, and a call that does not work
 * throws a Failure.
 */
export interface Implementation {
  /** Starts what is not running. Resolves to the name that wg knows the device by. */
  open(): Promise<string>;
  /** Undefined if the device has no peer. */
  readPeer(): Promise<WireGuardPeer | undefined>;
  /** Ends the tunnel, and frees its port. It may be opened again. */
  close(): Promise<void>;
}
