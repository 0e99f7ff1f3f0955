// XFRM interfaces: devices whose packets the kernel encrypts by the SAs that have the same interface id.
import { constants } from "node:os";
import * as rt from "netlink/dist/rt/structs.js";
import { putString, putU32 } from "netlink/dist/structs.js";
import { errnoOf } from "../errors/failure.ts";
import type { DeviceName } from "../net/device-name.ts";
import { attributes, writeFlags, type NetlinkSocket } from "./socket.ts";

const IFLA = { name: 3, linkInfo: 18 } as const;
const IFLA_INFO = { kind: 1, data: 2 } as const;
const IFLA_XFRM_IF_ID = 2;

/** The device is down at first. It has no link of its own, so its ESP packets may leave by any WAN. */
export function createXfrmDevice(socket: NetlinkSocket, name: DeviceName, interfaceId: number): void {
  const data = attributes([IFLA_XFRM_IF_ID, putU32(interfaceId)]);
  const info = attributes([IFLA_INFO.kind, putString("xfrm")], [IFLA_INFO.data, data]);
  socket.request({
    operation: `create ${name}, which needs the kernel's xfrm_interface module`,
    type: rt.MessageType.NEWLINK,
    flags: writeFlags.create | writeFlags.exclusive,
    body: [rt.formatLink({}), attributes([IFLA.name, putString(name)], [IFLA.linkInfo, info])],
  });
}

/**
 * Whether the kernel has XFRM interfaces. It looks the kind up, loading its module, before it refuses the name. So the
 * errno tells, and nothing is made. Without the right to ask, it is taken to have them.
 */
export function canMakeXfrmDevice(socket: NetlinkSocket): boolean {
  try {
    createXfrmDevice(socket, "no/name" as DeviceName, 1);
  } catch (error) {
    if (errnoOf(error) === 0) throw error;
    return errnoOf(error) !== constants.errno.ENOTSUP;
  }
  return true;
}
