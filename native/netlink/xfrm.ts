// The little of the kernel's IPsec that we touch ourselves. strongSwan writes all states and policies.
import { constants } from "node:os";
import { putU16, putU32, readU32 } from "netlink/dist/structs.js";
import { errnoOf, unlessRefused } from "../errors/failure.ts";
import { field } from "./fields.ts";
import { addressFamilies, attributes, protocols, withSocket, type NetlinkSocket } from "./socket.ts";

const IPPROTO_ESP = 50;
const XFRM_MSG = { deleteState: 17, getState: 18, deletePolicy: 20, getPolicy: 21, updateState: 26 };
const XFRMA = { aead: 18, template: 5, mark: 21, interfaceId: 31 } as const;
/** Of `struct xfrm_usersa_info`. */
const state = { bytes: 224, destination: 56, spi: 72, protocol: 76, requestId: 208, family: 212 } as const;
/** Of `struct xfrm_userpolicy_info`, and of `struct xfrm_user_tmpl`. */
const policy = { bytes: 168, selectorBytes: 56, direction: 160 } as const;
const template = { requestId: 44 } as const;

/** Asks to update a state that does not exist. The kernel builds the new state first, and loads its modules for that. */
function probeEsp(socket: NetlinkSocket): void {
  const info = Buffer.alloc(state.bytes);
  info.writeUInt32BE(0xffff_ffff, state.spi);
  info[state.protocol] = IPPROTO_ESP;
  info.set(putU16(addressFamilies[4]), state.family);
  const [keyBytes, tagBits] = [20, 128];
  const name = Buffer.alloc(64);
  name.write("rfc4106(gcm(aes))");
  const cipher = Buffer.concat([name, putU32(8 * keyBytes), putU32(tagBits), Buffer.alloc(keyBytes)]);
  const body = [info, attributes([XFRMA.aead, cipher])];
  socket.request({ operation: "probe for ESP", type: XFRM_MSG.updateState, body });
}

let hasEsp: boolean | undefined;

/** Whether the kernel can do ESP. It changes nothing, and asks only until it has a clear answer. */
export function hasKernelEsp(): boolean {
  const { ESRCH, EPROTONOSUPPORT, ENOSYS, ENOENT } = constants.errno;
  try {
    if (hasEsp === undefined) withSocket(protocols.xfrm, probeEsp);
  } catch (error) {
    const errno = errnoOf(error);
    if (errno === 0) throw error;
    if (errno === ESRCH) hasEsp = true;
    else if ([EPROTONOSUPPORT, ENOSYS, ENOENT].includes(errno)) hasEsp = false;
  }
  // Without the right to ask, as in a dry run, assume the usual kernel.
  return hasEsp ?? true;
}

/** Is given a state's or a policy's `reqid` and `if_id`. Each is 0 if it has none. */
type EntryTest = (requestId: number, interfaceId: number) => boolean;

function interfaceIdIn(message: Buffer, headerBytes: number): number {
  const value = field(message, XFRMA.interfaceId, headerBytes);
  return value ? readU32.call(value, 0) : 0;
}

/** The attributes that are part of a state's or a policy's key. */
function keyAttributes(message: Buffer, headerBytes: number, types: number[]): ReturnType<typeof attributes> {
  return attributes(
    ...types.flatMap((type): [number, Buffer][] => {
      const value = field(message, type, headerBytes);
      return value ? [[type, value]] : [];
    }),
  );
}

function removeStates(socket: NetlinkSocket, isOurs: EntryTest): void {
  for (const info of socket.dump({ operation: "list IPsec states", type: XFRM_MSG.getState, body: [] })) {
    if (!isOurs(readU32.call(info, state.requestId), interfaceIdIn(info, state.bytes))) continue;
    const id = Buffer.concat([
      info.subarray(state.destination, state.protocol),
      info.subarray(state.family, state.family + 2),
      info.subarray(state.protocol, state.protocol + 2),
    ]);
    const body = [id, keyAttributes(info, state.bytes, [XFRMA.mark])];
    unlessRefused(() => socket.request({ operation: "delete an IPsec state", type: XFRM_MSG.deleteState, body }));
  }
}

function removePolicies(socket: NetlinkSocket, isOurs: EntryTest): void {
  for (const info of socket.dump({ operation: "list IPsec policies", type: XFRM_MSG.getPolicy, body: [] })) {
    const first = field(info, XFRMA.template, policy.bytes);
    if (!first || !isOurs(readU32.call(first, template.requestId), interfaceIdIn(info, policy.bytes))) continue;
    const direction = Buffer.of(info.readUInt8(policy.direction), 0, 0, 0);
    const id = Buffer.concat([info.subarray(0, policy.selectorBytes), putU32(0), direction]);
    const body = [id, keyAttributes(info, policy.bytes, [XFRMA.mark, XFRMA.interfaceId])];
    unlessRefused(() => socket.request({ operation: "delete an IPsec policy", type: XFRM_MSG.deletePolicy, body }));
  }
}

/** Deletes the states and policies that are ours. Does nothing on a kernel without IPsec. */
export function removeXfrmEntries(isOurs: EntryTest): void {
  try {
    withSocket(protocols.xfrm, (socket) => {
      removeStates(socket, isOurs);
      removePolicies(socket, isOurs);
    });
  } catch (error) {
    if (errnoOf(error) !== constants.errno.EPROTONOSUPPORT) throw error;
  }
}
