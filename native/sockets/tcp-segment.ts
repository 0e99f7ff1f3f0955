// Bare TCP headers, for raw sockets.
import { toBytes, type Address } from "../net/address.ts";
import { bpfInstruction } from "./binding.ts";
import { checksum } from "./echo.ts";

export interface TcpPort {
  address: Address;
  port: number;
}

export const IPPROTO_TCP = 6;
export const tcpFlags = { syn: 0x02, reset: 0x04, ack: 0x10 } as const;
const headerBytes = 20;

/** A classic BPF program that passes the headers of segments to this port. A raw socket would get all TCP. */
export function filterFor(port: number): Buffer {
  const loadIpHeaderLength = 0xb1;
  const loadHalfAfterIt = 0x48;
  const jumpIfEqual = 0x15;
  const finish = 0x06;
  return Buffer.concat([
    bpfInstruction(loadIpHeaderLength, 0),
    bpfInstruction(loadHalfAfterIt, 2),
    bpfInstruction(jumpIfEqual, port, 1),
    bpfInstruction(finish, 128),
    bpfInstruction(finish, 0),
  ]);
}

export function tcpHeader(
  from: TcpPort,
  to: TcpPort,
  { flags, sequence, acknowledged }: { flags: number; sequence: number; acknowledged: number },
): Buffer {
  const header = Buffer.alloc(headerBytes);
  header.writeUInt16BE(from.port, 0);
  header.writeUInt16BE(to.port, 2);
  header.writeUInt32BE(sequence, 4);
  header.writeUInt32BE(acknowledged, 8);
  header.set([(headerBytes / 4) << 4, flags, 0xff, 0xff], 12);
  const pseudoHeader = [toBytes(from.address), toBytes(to.address), Buffer.from([0, IPPROTO_TCP, 0, headerBytes])];
  header.writeUInt16BE(checksum(Buffer.concat([...pseudoHeader, header])), 16);
  return header;
}

/** What follows the IP header, if that has a whole TCP header. */
export function segmentIn(packet: Buffer): Buffer | undefined {
  const segment = packet.subarray((packet.readUInt8(0) & 0x0f) * 4);
  return segment.length < headerBytes ? undefined : segment;
}
