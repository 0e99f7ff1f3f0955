import { constants } from "node:os";
import * as rt from "netlink/dist/rt/structs.js";
import { putU32 } from "netlink/dist/structs.js";
import { KernelError } from "../errors/failure.ts";
import { familyOf, lengthOf, toBytes, type Address } from "../net/address.ts";
import type { DeviceName } from "../net/device-name.ts";
import type { Network } from "../net/network.ts";
import { parseRouteMessage } from "./route-message.ts";
import { addressFamilies, type NetlinkSocket } from "./socket.ts";

export interface RouteQuestion {
  source?: Address;
  destination: Address;
  /** Undefined for a packet that this host sends. */
  from?: DeviceName;
  mark: number;
}

export type RouteAnswer =
  | { type: "local" | "unreachable" | "blackhole" }
  | { type: "unicast"; device?: DeviceName; via?: Address; table?: number; source?: Address };

/** Asks the kernel where it would send a packet, other programs' rules included. */
export function lookUpRoute(
  socket: NetlinkSocket,
  { devices }: Network,
  { source, destination, from, mark }: RouteQuestion,
): RouteAnswer {
  const family = familyOf(destination);
  const header: rt.Route = {
    family: addressFamilies[family],
    dstLen: lengthOf(destination),
    srcLen: source && lengthOf(source),
    // IPv4 names the table only when asked, and IPv6 refuses the question.
    flags: family === 4 ? { lookupTable: true } : {},
  };
  const fields = {
    dst: toBytes(destination),
    src: source && toBytes(source),
    iif: from && devices.get(from)?.index,
    mark: putU32(mark),
  };
  try {
    const body = [rt.formatRoute(header), rt.formatRouteAttrs(fields)];
    const [reply] = socket
      .request({ operation: "look up a route", type: rt.MessageType.GETROUTE, body })
      .map(parseRouteMessage);
    if (reply?.type !== "unicast") return { type: reply?.type === "local" ? "local" : "unreachable" };
    const [hop] = reply.hops;
    const device = [...devices.values()].find(({ index }) => index === hop?.index)?.name;
    return { type: "unicast", device, via: hop?.via, table: reply.table, source: reply.source };
  } catch (error) {
    if (!(error instanceof KernelError) || error.errno === constants.errno.EBADMSG) throw error;
    // A blackhole and a source that fails the reverse-path check are both silent drops.
    const silent = [constants.errno.EINVAL, constants.errno.EXDEV].includes(error.errno);
    return { type: silent ? "blackhole" : "unreachable" };
  }
}
