// Reads the kernel's WireGuard, by the generic netlink family of <linux/wireguard.h>. The wg program configures it.
import { getU16, putString, readU64 } from "netlink/dist/structs.js";
import { unlessRefused } from "../errors/failure.ts";
import { fromBytes, type Address } from "../net/address.ts";
import type { DeviceName } from "../net/device-name.ts";
import { decoder } from "./decoder.ts";
import { field, fields } from "./fields.ts";
import { addressFamilies, attributes, NetlinkSocket, protocols } from "./socket.ts";

const GENL_ID_CTRL = 0x10;
const CTRL_CMD_GETFAMILY = 3;
const CTRL_ATTR = { familyId: 1, familyName: 2 } as const;
const WG_CMD_GET_DEVICE = 0;
const WGDEVICE_A = { name: 2, peers: 8 } as const;
const WGPEER_A = { endpoint: 4, lastHandshake: 6, receivedBytes: 7, sentBytes: 8 } as const;
/** Of `struct genlmsghdr`. */
const headerBytes = 4;

/** What WireGuard tells of a device's only peer. */
export interface WireGuardPeer {
  /** When its last handshake ended, by the wall clock. 0 if there has been none. */
  handshakeSeconds: number;
  /** Where its last authentic packet came from. Undefined if that is not IPv4. */
  endpoint?: { address: Address; port: number };
  receivedBytes: number;
  sentBytes: number;
}

function header(command: number): Buffer {
  return Buffer.from([command, 1, 0, 0]);
}

function lookUpFamily(): number | undefined {
  const socket = new NetlinkSocket(protocols.generic);
  const body = [header(CTRL_CMD_GETFAMILY), attributes([CTRL_ATTR.familyName, putString("wireguard")])];
  try {
    const replies = unlessRefused(() => socket.request({ operation: "look for WireGuard", type: GENL_ID_CTRL, body }));
    const id = field(replies?.[0], CTRL_ATTR.familyId, headerBytes);
    return id && getU16(id);
  } finally {
    socket.close();
  }
}

let family: { id: number | undefined } | undefined;

/** The first call has the kernel load the module. The answer is kept, as a kernel without it would run modprobe each time. */
export function kernelHasWireGuard(): boolean {
  family ??= { id: lookUpFamily() };
  return family.id !== undefined;
}

const parsePeer = decoder((message: Buffer): WireGuardPeer | undefined => {
  const peer = field(field(message, WGDEVICE_A.peers, headerBytes), 0);
  if (!peer) return undefined;
  const get = fields(peer, 0);
  const count = (value: Buffer | undefined): number => (value ? Number(readU64.call(value, 0)) : 0);
  const endpoint = get(WGPEER_A.endpoint);
  const isIpv4 = endpoint && getU16(endpoint.subarray(0, 2)) === addressFamilies[4];
  return {
    // A `struct __kernel_timespec`, which begins with its seconds.
    handshakeSeconds: count(get(WGPEER_A.lastHandshake)),
    endpoint: isIpv4 ? { address: fromBytes(endpoint.subarray(4, 8)), port: endpoint.readUInt16BE(2) } : undefined,
    receivedBytes: count(get(WGPEER_A.receivedBytes)),
    sentBytes: count(get(WGPEER_A.sentBytes)),
  };
});

/** Undefined if the device has no peer. `socket` must be of `protocols.generic`. Throws a KernelError if the device is gone. */
export function readWireGuardPeer(socket: NetlinkSocket, device: DeviceName): WireGuardPeer | undefined {
  if (!kernelHasWireGuard()) return undefined;
  const body = [header(WG_CMD_GET_DEVICE), attributes([WGDEVICE_A.name, putString(device)])];
  // Later messages only continue the list of allowed addresses.
  const [first] = socket.dump({ operation: `read ${device}`, type: family?.id ?? 0, body });
  return first && parsePeer(first);
}
