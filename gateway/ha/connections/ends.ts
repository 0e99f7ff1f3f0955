// The two ends of a tied TCP connection, and how a packet reaches each.
import { answerMarkOfConnection } from "../../../cnf/ipsec/numbers.ts";
import { packetMark, type Claim } from "../../../native/net/claim.ts";
import { isTunnelDeviceName } from "../../../native/net/device-name.ts";
import { ownPrefixesOf } from "../../../native/net/network.ts";
import { familyOfTuple, type ConntrackEntry, type Tuple } from "../../../native/netlink/conntrack-entry.ts";
import { big16, type Packed } from "../../../native/netlink/packed.ts";
import { limits } from "../../../native/parsing/limits.ts";
import { sliceMarkOfConnection } from "../../slices/numbers.ts";
import type { Scope } from "./scope.ts";

/** An end is tied if it talks to an address that only the connection's gateway has. */
export interface TiedConnection {
  entry: ConntrackEntry;
  isClientTied: boolean;
  isServerTied: boolean;
  /** That gateway still reaches both ends when it is the standby. */
  canFinish: boolean;
}

export interface End {
  /** Of the packets that it sends. */
  tuple: Tuple;
  isClient: boolean;
  /** It talks to an address that only the connection's gateway has, so the other gateway never hears it. */
  isTied: boolean;
  /** The packet mark that routes to it. */
  mark: number;
}

/** `near` is the end that is listened to. */
export interface Ends {
  near: End;
  far: End;
}

interface RoutingMarks {
  tied: number;
  free: number;
  /** Only for a client that has called by an IPsec tunnel for the Internet. */
  caller?: number;
}

/** The marks of a few connections serve thousands. */
const routingMarks = new WeakMap<Claim, Map<number, RoutingMarks>>();

/** A tied end is on a WAN or in the cluster. The other is in the connection's slice, if it has one. */
function routingMarksOf(claim: Claim, connectionMark: number): RoutingMarks {
  const known = routingMarks.get(claim) ?? new Map<number, RoutingMarks>();
  routingMarks.set(claim, known);
  const ours = connectionMark & (claim.wanMarkMask | claim.sliceMarkMask);
  let marks = known.get(ours);
  if (!marks) {
    const tied = packetMark(claim, { value: (ours & claim.wanMarkMask) >>> 0, mask: claim.wanMarkMask }).value;
    const caller = answerMarkOfConnection(claim, ours)?.value;
    marks = { tied, free: sliceMarkOfConnection(claim, ours)?.value ?? tied, caller };
    known.set(ours, marks);
  }
  return marks;
}

/** Returns the connection as seen from its client, and from its server. */
export function endsOf(
  { entry, isClientTied, isServerTied }: Omit<TiedConnection, "canFinish">,
  claim: Claim,
): [Ends, Ends] {
  const { tied, free, caller } = routingMarksOf(claim, entry.mark);
  // An end in the slice's zone is inside the slice, tied or not. Unmarked, its reset could enter another slice.
  const markOf = ({ zone }: Tuple, isTied: boolean): number =>
    isTied && (zone === 0 || zone > limits.slices) ? tied : free;
  const client = {
    tuple: entry.original,
    isClient: true,
    isTied: isClientTied,
    mark: caller ?? markOf(entry.original, isClientTied),
  };
  const server = { tuple: entry.reply, isClient: false, isTied: isServerTied, mark: markOf(entry.reply, isServerTied) };
  return [
    { near: client, far: server },
    { near: server, far: client },
  ];
}

/** Describes one of this gateway's tied connections. A standby has no tunnel, and no route by a shared address. */
export function asTied(entry: ConntrackEntry, scope: Scope): TiedConnection {
  const { claim, network } = scope.followed;
  const [isClientTied, isServerTied] = [scope.isOwn(entry.original.destination), scope.isOwn(entry.reply.destination)];
  const staysInReach = ({ tuple, mark }: End): boolean => {
    const device = scope.deviceTowards(tuple.source, mark);
    if (device === undefined || isTunnelDeviceName(device)) return false;
    return ownPrefixesOf(network.devices.get(device), familyOfTuple(tuple)).length > 0;
  };
  const ends = endsOf({ entry, isClientTied, isServerTied }, claim);
  return { entry, isClientTied, isServerTied, canFinish: ends.every(({ near }) => near.isTied || staysInReach(near)) };
}

/** The end's packets, as a key of our sets. */
export function elementOf({ tuple }: End): Packed {
  return [tuple.source, big16(tuple.sourcePort), "\0\0", tuple.destination, big16(tuple.destinationPort), "\0\0"].join(
    "",
  );
}
