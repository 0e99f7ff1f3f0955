// Opens a path's TUN device and UDP socket. The data channel is confined, and cannot open them itself.
import { closeSync } from "node:fs";
import { putU32 } from "netlink/dist/structs.js";
import { addon, type RawSocket } from "../addon/load.ts";
import { errnoOf, KernelError } from "../errors/failure.ts";
import type { DeviceName } from "../net/device-name.ts";

const AF_INET = 2;
const SOCK_DGRAM = 2;
const options = {
  mark: [1, 36],
  receiveBuffer: [1, 8],
  forcedReceiveBuffer: [1, 33],
  packetInfo: [0, 8],
  segment: [17, 103],
  gro: [17, 104],
} as const;
/** Room for what arrives while the process is off the processor. */
const receiveBufferBytes = 2 * 1024 * 1024;

export interface PathOptions {
  device: DeviceName;
  /** The UDP port to listen on. Undefined for a client. */
  port: number | undefined;
  /** The firewall mark of the socket. */
  mark: number;
}

/** Which offloads the kernel has accepted, by their names in the status. */
export type Offloads = Record<"tun-tso" | "tun-uso" | "udp-gso" | "udp-gro", boolean>;

/** The caller must close both descriptors. */
export interface PathDescriptors {
  device: number;
  socket: number;
  offloads: Offloads;
}

function attempt<Value>(action: string, call: () => Value): Value {
  try {
    return call();
  } catch (error) {
    throw errnoOf(error) === 0 ? error : new KernelError(`cannot ${action}`, errnoOf(error));
  }
}

/** Returns whether the kernel has accepted the option. */
function tryOption(socket: RawSocket, name: keyof typeof options, value: number): boolean {
  try {
    socket.setOption(options[name][0], options[name][1], putU32(value));
    return true;
  } catch {
    return false;
  }
}

function listen(socket: RawSocket, port: number): void {
  // A server must answer from the address that the client sent to, like OpenVPN's --multihome.
  socket.setOption(...options.packetInfo, putU32(1));
  const anyAddress = Buffer.alloc(16);
  anyAddress.writeUInt16LE(AF_INET);
  anyAddress.writeUInt16BE(port, 2);
  socket.bind(anyAddress);
}

/** Throws a KernelError if either cannot be opened. */
export function openPathDescriptors({ device, port, mark }: PathOptions): PathDescriptors {
  const { descriptor, hasTso, hasUso } = attempt(`attach to ${device}`, () => addon().attachTun(device));
  let opened: RawSocket | undefined;
  try {
    const socket = attempt("open a UDP socket", () => new (addon().Socket)(AF_INET, SOCK_DGRAM, 0));
    opened = socket;
    attempt("mark the socket", () => socket.setOption(...options.mark, putU32(mark)));
    // The forced option passes the sysctl's limit, but is refused in a user namespace.
    if (!tryOption(socket, "forcedReceiveBuffer", receiveBufferBytes))
      tryOption(socket, "receiveBuffer", receiveBufferBytes);
    const offloads = {
      "tun-tso": hasTso,
      "tun-uso": hasUso,
      "udp-gso": tryOption(socket, "segment", 0),
      "udp-gro": tryOption(socket, "gro", 1),
    };
    if (port !== undefined) attempt(`listen on UDP port ${port}`, () => listen(socket, port));
    return { device: descriptor, socket: socket.release(), offloads };
  } catch (error) {
    opened?.close();
    closeSync(descriptor);
    throw error;
  }
}
