import { constants } from "node:os";
import * as rt from "netlink/dist/rt/structs.js";
import { putString } from "netlink/dist/structs.js";
import { errnoOf } from "../native/errors/failure.ts";
import { loopback } from "../native/net/device-name.ts";
import { deviceIndex } from "../native/netlink/devices.ts";
import { attributes, writeFlags, type NetlinkSocket } from "../native/netlink/socket.ts";
import { listQdiscs } from "../native/netlink/traffic-control.ts";
import { rootHandle, rootParent } from "./tree.ts";

const TCA_STAB = 8;
const RTM_NEWACTION = 48;
/** A filter's priority, and its protocol. */
const probeFilterInfo = 0xff54_0008;

/** Sends a request that is invalid, and returns whether the kernel got as far as saying so. */
function isKindKnown(socket: NetlinkSocket, request: Parameters<NetlinkSocket["request"]>[0]): boolean {
  try {
    socket.request({ ...request, flags: writeFlags.create | writeFlags.exclusive });
    return true;
  } catch (error) {
    const { EINVAL, ENOENT, ENOTSUP } = constants.errno;
    if (![EINVAL, ENOENT, ENOTSUP].includes(errnoOf(error))) throw error;
    return errnoOf(error) === EINVAL;
  }
}

/**
 * Whether the kernel has a kind of qdisc. It looks the kind up, loading its module, before it reads the size table, and
 * an empty table is always refused. So the errno tells, nothing is made, and no event reaches a running daemon.
 */
export function hasQdisc(socket: NetlinkSocket, kind: string): boolean {
  return isKindKnown(socket, {
    operation: `ask for a ${kind} qdisc on ${loopback}`,
    type: rt.MessageType.NEWQDISC,
    body: [
      rt.formatTc({ ifindex: deviceIndex(socket, loopback), handle: rootHandle, parent: rootParent }),
      rt.formatTcAttrs({ kind }),
      attributes([TCA_STAB, Buffer.alloc(0)]),
    ],
  });
}

/** The same for a kind of action, which is refused for having no options. */
export function hasAction(socket: NetlinkSocket, kind: string): boolean {
  const actions = attributes([1, attributes([1, putString(kind)])]);
  const body = [Buffer.alloc(4), attributes([1, actions])];
  return isKindKnown(socket, { operation: `ask for a ${kind} action`, type: RTM_NEWACTION, body });
}

/**
 * The same for a kind of classifier, which is refused for having a handle and no options. The kernel answers only under a
 * qdisc with classes, so this is undefined until some device has our tree.
 */
export function hasClassifier(socket: NetlinkSocket, kind: string): boolean | undefined {
  const [ifindex] = [...listQdiscs(socket)].find(([, held]) => held.some(({ handle }) => handle === rootHandle)) ?? [];
  if (ifindex === undefined) return undefined;
  const body = [
    rt.formatTc({ ifindex, parent: rootHandle, handle: 1, info: probeFilterInfo }),
    rt.formatTcAttrs({ kind }),
  ];
  return isKindKnown(socket, { operation: `ask for a ${kind} filter`, type: rt.MessageType.NEWTFILTER, body });
}
