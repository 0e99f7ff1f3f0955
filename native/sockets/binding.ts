import { putString, putU16, putU32 } from "netlink/dist/structs.js";
import { addon, type RawSocket } from "../addon/load.ts";
import { errnoOf, KernelError } from "../errors/failure.ts";
import { familyOf, toBytes, type Address, type Family } from "../net/address.ts";
import type { DeviceName } from "../net/device-name.ts";
import { addressFamilies } from "../netlink/socket.ts";

export const socketTypes = { stream: 1, datagram: 2, raw: 3 } as const;
const SOL_SOCKET = 1;
const SO = { priority: 12, bindToDevice: 25, mark: 36 } as const;

/** Where a probe's packets go out, whatever the routing tables prefer. */
export interface Binding {
  family: Family;
  device: DeviceName;
  /** A socket stays bound to the old device when one is made again under its name. */
  deviceIndex: number;
  mark?: number;
  /** The HTB class that its packets take. */
  priority?: number;
  /** The device's own, for ARP. */
  source?: { address: Address; mac: string };
}

/** `prepare` may set more options; if anything fails, the socket is closed. */
export function openBound(
  { device, mark = 0, priority = 0 }: Binding,
  [domain, type, protocol]: [number, number, number],
  prepare: (socket: RawSocket) => void,
): RawSocket {
  let socket: RawSocket | undefined;
  try {
    socket = new (addon().Socket)(domain, type, protocol);
    socket.setOption(SOL_SOCKET, SO.bindToDevice, putString(device));
    socket.setOption(SOL_SOCKET, SO.mark, putU32(mark));
    socket.setOption(SOL_SOCKET, SO.priority, putU32(priority));
    prepare(socket);
    return socket;
  } catch (error) {
    socket?.close();
    if (errnoOf(error) === 0) throw error;
    throw new KernelError(`open a probe socket on ${device}`, errnoOf(error));
  }
}

export function socketAddress(address: Address, port: number = 0): Buffer {
  const family = familyOf(address);
  const bytes = Buffer.alloc(family === 4 ? 16 : 28);
  putU16(addressFamilies[family]).copy(bytes);
  bytes.writeUInt16BE(port, 2);
  toBytes(address).copy(bytes, family === 4 ? 4 : 8);
  return bytes;
}

/** One instruction of a classic BPF program. */
export function bpfInstruction(code: number, operand: number, skipIfNot: number = 0): Buffer {
  return Buffer.concat([putU16(code), Buffer.from([0, skipIfNot]), putU32(operand)]);
}

/** Ignores send errors and ICMP errors. The probe then times out and counts as lost. */
export function ignoringErrno<Value>(action: () => Value): Value | undefined {
  try {
    return action();
  } catch (error) {
    if (errnoOf(error) === 0) throw error;
    return undefined;
  }
}

/** Hands each waiting datagram to `listener`, as far as it fits the buffer. A bounded batch lets timers run in a flood. */
export function drainSocket(socket: RawSocket, buffer: Buffer, listener: (datagram: Buffer) => void): void {
  for (let count = 0; count < 256; count++) {
    const length = ignoringErrno(() => socket.receive(buffer)) ?? -1;
    if (length < 0) return;
    listener(buffer.subarray(0, length));
  }
}
