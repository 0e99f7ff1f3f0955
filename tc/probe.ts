import { constants } from "node:os";
import * as rt from "netlink/dist/rt/structs.js";
import { errnoOf } from "../native/errors/failure.ts";
import { loopback } from "../native/net/device-name.ts";
import { deviceIndex } from "../native/netlink/devices.ts";
import { attributes, writeFlags, type NetlinkSocket } from "../native/netlink/socket.ts";
import { rootHandle, rootParent } from "./tree.ts";

const TCA_STAB = 8;

/**
 * Whether the kernel has a kind of qdisc. It looks the kind up, loading its module, before it reads the size table, and
 * an empty table is always refused. So the errno tells, nothing is made, and no event reaches a running daemon.
 */
export function hasQdisc(socket: NetlinkSocket, kind: string): boolean {
  try {
    socket.request({
      operation: `ask for a ${kind} qdisc on ${loopback}`,
      type: rt.MessageType.NEWQDISC,
      flags: writeFlags.create | writeFlags.exclusive,
      body: [
        rt.formatTc({ ifindex: deviceIndex(socket, loopback), handle: rootHandle, parent: rootParent }),
        rt.formatTcAttrs({ kind }),
        attributes([TCA_STAB, Buffer.alloc(0)]),
      ],
    });
    return true;
  } catch (error) {
    const { EINVAL, ENOENT, ENOTSUP } = constants.errno;
    if (![EINVAL, ENOENT, ENOTSUP].includes(errnoOf(error))) throw error;
    return errnoOf(error) === EINVAL;
  }
}
