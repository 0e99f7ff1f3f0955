import { randomBytes } from "node:crypto";
import { toBytes, type Address } from "../net/address.ts";
import { linkAddress } from "./arp.ts";
import { drainSocket, ignoringErrno, type Binding } from "./binding.ts";
import type { Cancel } from "./dial.ts";
import { checksum } from "./echo.ts";
import { ethernetTypeIpv4, ipv4Packet, openTokenSocket } from "./token-socket.ts";

const IPPROTO_ICMP = 1;
const echoRequest = 8;
const echoReply = 0;
const typeOffset = 20;

/**
 * Pings an IPv4 neighbour in the name of `source`, which need not be ours, and calls back if the reply comes to this
 * host. So it tells whether the neighbour's route to `source` leads here. The kernel also forwards the reply as usual.
 */
export function pingAs(binding: Binding, mac: Buffer, source: Address, target: Address, onReply: () => void): Cancel {
  const token = randomBytes(4);
  const icmp = Buffer.concat([Buffer.from([echoRequest, 0, 0, 0]), randomBytes(4), token]);
  icmp.writeUInt16BE(checksum(icmp), 2);
  const packet = ipv4Packet(IPPROTO_ICMP, toBytes(source), toBytes(target), icmp);
  const socket = openTokenSocket(binding, token, () =>
    drainSocket(socket, Buffer.alloc(packet.length), (reply) => reply[typeOffset] === echoReply && onReply()),
  );
  ignoringErrno(() => socket.send(packet, linkAddress(binding.deviceIndex, ethernetTypeIpv4, mac)));
  return () => socket.close();
}
