import { constants } from "node:os";
import { setImmediate as nextTurn } from "node:timers/promises";
import { putU16be, putU32be } from "netlink/dist/structs.js";
import { errnoOf } from "../errors/failure.ts";
import { fromBytes, toBytes, type Address } from "../net/address.ts";
import type { Mark } from "../net/claim.ts";
import { decoder } from "./decoder.ts";
import { field, fields } from "./fields.ts";
import { addressFamilies, attributes, NetlinkSocket, protocols, type Body } from "./socket.ts";

const IPCTNL_MSG_CT_GET = 0x101;
const IPCTNL_MSG_CT_DELETE = 0x102;
const CTA = {
  originalTuple: 1,
  replyTuple: 2,
  status: 3,
  protocolInfo: 4,
  mark: 8,
  id: 12,
  zone: 18,
  markMask: 21,
  statusMask: 26,
} as const;
const CTA_TUPLE = { addresses: 1, protocol: 2 } as const;
const CTA_IP = { source4: 1, destination4: 2, source6: 3, destination6: 4 } as const;
const CTA_PROTO_NUM = 1;
const CTA_PROTO_PORT = { source: 2, destination: 3 } as const;
const CTA_PROTOINFO_TCP = 1;
const CTA_PROTOINFO_TCP_STATE = 1;
/** LAST_ACK, TIME_WAIT and CLOSE. In the two states before them, one end may still send. */
const closedTcpStates = [6, 7, 8];
const IPPROTO_UDP = 17;
const NLA_F_NESTED = 0x8000;
/** Of `struct nfgenmsg`. */
const headerBytes = 4;
const statusBits = { seenReply: 0x2, sourceNat: 0x10, destinationNat: 0x20 } as const;

function forget(what: string, ...filter: [type: number, value: number][]): void {
  const socket = new NetlinkSocket(protocols.netfilter);
  const anyFamily = Buffer.alloc(headerBytes);
  try {
    socket.request({
      operation: `forget ${what}`,
      type: IPCTNL_MSG_CT_DELETE,
      body: [anyFamily, attributes(...filter.map(([type, value]): [number, Buffer] => [type, putU32be(value)]))],
    });
  } finally {
    socket.close();
  }
}

/** Forgets the tracked connections that carry this mark, so that their next packet is routed and translated anew. */
export function forgetConnections({ value, mask }: Mark): void {
  forget(`connections marked 0x${value.toString(16)}`, [CTA.mark, value], [CTA.markMask, mask]);
}

export interface Connection {
  /** The IP protocol's number. */
  protocol: number;
  hasSourceNat: boolean;
  hasDestinationNat: boolean;
  /** 0 unless both directions have this zone. */
  zone: number;
  /** Of its first packet, before any NAT. */
  source(): Address;
  destination(): Address;
  destinationPort(): number | undefined;
  /** It is TCP, and has ended. Its entry stays for some minutes more. */
  isClosed(): boolean;
  hasReply: boolean;
  /** Where its packets go after NAT. Undefined unless it is IPv4 and has ports. */
  endpoint(): { address: Address; port: number } | undefined;
}

function sourceIn(tuple: Buffer | undefined): ReturnType<Connection["endpoint"]> {
  const address = field(field(tuple, CTA_TUPLE.addresses), CTA_IP.source4);
  const port = field(field(tuple, CTA_TUPLE.protocol), CTA_PROTO_PORT.source);
  return address && port && { address: fromBytes(address), port: port.readUInt16BE() };
}

/** The body of the request that deletes a listed connection, if `isChosen` takes it. */
const deletionOf = decoder((entry: Buffer, isChosen: (connection: Connection) => boolean): Body | undefined => {
  const get = fields(entry, headerBytes);
  const tuple = get(CTA.originalTuple);
  const addresses = field(tuple, CTA_TUPLE.addresses);
  const source = field(addresses, CTA_IP.source4) ?? field(addresses, CTA_IP.source6);
  const destination = field(addresses, CTA_IP.destination4) ?? field(addresses, CTA_IP.destination6);
  // Without a tuple, the request would empty the whole table.
  if (!tuple || !source || !destination) return undefined;
  const status = get(CTA.status)?.readUInt32BE() ?? 0;
  const connection = {
    protocol: field(field(tuple, CTA_TUPLE.protocol), CTA_PROTO_NUM)?.[0] ?? 0,
    hasSourceNat: (status & statusBits.sourceNat) !== 0,
    hasDestinationNat: (status & statusBits.destinationNat) !== 0,
    zone: get(CTA.zone)?.readUInt16BE() ?? 0,
    source: () => fromBytes(source),
    destination: () => fromBytes(destination),
    destinationPort: () => field(field(tuple, CTA_TUPLE.protocol), CTA_PROTO_PORT.destination)?.readUInt16BE(),
    isClosed: () =>
      closedTcpStates.includes(
        field(field(get(CTA.protocolInfo), CTA_PROTOINFO_TCP), CTA_PROTOINFO_TCP_STATE)?.[0] ?? 0,
      ),
    hasReply: (status & statusBits.seenReply) !== 0,
    endpoint: () => sourceIn(get(CTA.replyTuple)),
  };
  if (!isChosen(connection)) return undefined;
  // The id spares a newer connection that has taken the same tuple meanwhile.
  const identity = [CTA.zone, CTA.id].flatMap((type): [number, Buffer][] => {
    const value = get(type);
    return value ? [[type, value]] : [];
  });
  return [entry.subarray(0, headerBytes), attributes([CTA.originalTuple | NLA_F_NESTED, tuple], ...identity)];
});

/** The two sockets of `forgetChosenConnections`. They are opened when first used. */
export class FlushSockets {
  private sockets: Partial<Record<"lister" | "deleter", NetlinkSocket>> = {};

  get(role: "lister" | "deleter"): NetlinkSocket {
    return (this.sockets[role] ??= new NetlinkSocket(protocols.netfilter));
  }

  close(): void {
    for (const socket of Object.values(this.sockets)) socket.close();
    this.sockets = {};
  }
}

/**
 * Forgets those of the connections with this mark that `isChosen` takes. Only recent kernels can flush by more than
 * the mark, so they are listed and deleted one by one. Other work runs after each part of the list, which is 32 KB.
 * Give it `kept` just after an nftables transaction: closing a socket blocks until the kernel has freed what that removed.
 */
export async function forgetChosenConnections(
  { value, mask }: Mark,
  isChosen: (connection: Connection) => boolean,
  kept?: FlushSockets,
): Promise<void> {
  const operation = `forget connections marked 0x${value.toString(16)}`;
  const body = [Buffer.alloc(headerBytes), attributes([CTA.mark, putU32be(value)], [CTA.markMask, putU32be(mask)])];
  const sockets = kept ?? new FlushSockets();
  try {
    const deleter = sockets.get("deleter");
    for (const part of sockets.get("lister").dumpInParts({ operation, type: IPCTNL_MSG_CT_GET, body })) {
      for (const entry of part) deleteUnlessGone(deleter, operation, deletionOf(entry, isChosen));
      await nextTurn();
    }
  } catch (error) {
    // The lister may be in the middle of its list.
    sockets.close();
    throw error;
  } finally {
    if (!kept) sockets.close();
  }
}

/** Shows `visit` each connection with this mark, and lets other work run in between. It forgets none. */
export function visitConnections(
  mark: Mark,
  visit: (connection: Connection) => void,
  kept: FlushSockets,
): Promise<void> {
  const chooseNone = (connection: Connection): boolean => {
    visit(connection);
    return false;
  };
  return forgetChosenConnections(mark, chooseNone, kept);
}

function deleteUnlessGone(socket: NetlinkSocket, operation: string, body: Body | undefined): void {
  try {
    if (body) socket.request({ operation, type: IPCTNL_MSG_CT_DELETE, body });
  } catch (error) {
    // Older kernels keep an entry that a flowtable has offloaded. The entries after it must still go.
    if (![constants.errno.ENOENT, constants.errno.EBUSY].includes(errnoOf(error))) throw error;
  }
}

/**
 * Whether the kernel can flush by status, as from Linux 5.15. Older kernels ignore that filter and would flush
 * everything. The test is harmless: new kernels refuse its empty status mask, and on old ones its mark matches nothing.
 */
function canFilterByStatus(): boolean {
  try {
    forget("nothing", [CTA.mark, 1], [CTA.markMask, 0], [CTA.status, 0], [CTA.statusMask, 0]);
    return false;
  } catch (error) {
    return errnoOf(error) === constants.errno.EINVAL;
  }
}

/**
 * Flushes the connections that have no reply and no NAT. NAT is chosen at the first packet, so one that began while our
 * rules were missing would keep its private source address for as long as it keeps trying.
 */
export function forgetUnansweredConnections(): void {
  const { seenReply, sourceNat, destinationNat } = statusBits;
  if (canFilterByStatus())
    forget("unanswered connections", [CTA.status, 0], [CTA.statusMask, seenReply | sourceNat | destinationNat]);
}

/** Those of the IPv4 addresses whose `port` has a tracked UDP flow with the peer. The table is not listed for this. */
export function trackedUdpSources(
  addresses: readonly Address[],
  port: number,
  peer: { address: Address; port: number },
): Address[] {
  const socket = new NetlinkSocket(protocols.netfilter);
  const header = Buffer.from([addressFamilies[4], 0, 0, 0]);
  const ports = attributes(
    [CTA_PROTO_NUM, Buffer.from([IPPROTO_UDP])],
    [CTA_PROTO_PORT.source, putU16be(port)],
    [CTA_PROTO_PORT.destination, putU16be(peer.port)],
  );
  const isTracked = (address: Address): boolean => {
    const ends = attributes([CTA_IP.source4, toBytes(address)], [CTA_IP.destination4, toBytes(peer.address)]);
    const tuple = attributes([CTA_TUPLE.addresses | NLA_F_NESTED, ends], [CTA_TUPLE.protocol | NLA_F_NESTED, ports]);
    // The kernel finds a flow by the tuple of either direction.
    const body = [header, attributes([CTA.originalTuple | NLA_F_NESTED, tuple])];
    try {
      return socket.request({ operation: "look up a connection", type: IPCTNL_MSG_CT_GET, body }).length > 0;
    } catch (error) {
      if (errnoOf(error) !== constants.errno.ENOENT) throw error;
      return false;
    }
  };
  try {
    return addresses.filter(isTracked);
  } finally {
    socket.close();
  }
}
