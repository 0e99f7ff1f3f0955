// IPv4 packets that are sent and heard on a link past the kernel's routing, and are known by a token in them.
import type { RawSocket } from "../addon/load.ts";
import { AF_PACKET, linkAddress } from "./arp.ts";
import { bpfInstruction, openBound, socketTypes, type Binding } from "./binding.ts";
import { checksum } from "./echo.ts";

export const ethernetTypeIpv4 = Buffer.from("0800", "hex");
/** The token's four bytes follow the IP header and an 8-byte header of UDP or ICMP. */
const tokenOffset = 28;
const mostBytes = 64;
const bpf = { loadWord: 0x20, ifEqual: 0x15, verdict: 0x06 } as const;

/** With don't fragment, and a time to live of 255. */
export function ipv4Packet(protocol: number, source: Buffer, destination: Buffer, payload: Buffer): Buffer {
  const header = Buffer.concat([Buffer.from([0x45, 0, 0, 0, 0, 0, 0x40, 0, 255, protocol, 0, 0]), source, destination]);
  header.writeUInt16BE(header.length + payload.length, 2);
  header.writeUInt16BE(checksum(header), 10);
  return Buffer.concat([header, payload]);
}

/** Opens a packet socket whose filter keeps the link's other packets away. */
export function openTokenSocket(binding: Binding, token: Buffer, onReadable: () => void): RawSocket {
  const filter = Buffer.concat([
    bpfInstruction(bpf.loadWord, tokenOffset),
    bpfInstruction(bpf.ifEqual, token.readUInt32BE(), 1),
    bpfInstruction(bpf.verdict, mostBytes),
    bpfInstruction(bpf.verdict, 0),
  ]);
  return openBound(binding, [AF_PACKET, socketTypes.datagram, 0], (socket) => {
    socket.attachFilter(filter);
    socket.bind(linkAddress(binding.deviceIndex, ethernetTypeIpv4));
    socket.onReady("read", onReadable);
  });
}
