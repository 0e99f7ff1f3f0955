// The thread that writes the shared addresses. address-thread.ts is its other end.
import { workerData, type MessagePort } from "node:worker_threads";
import { KernelError } from "../../../native/errors/failure.ts";
import type { Prefix } from "../../../native/net/address.ts";
import type { DeviceName } from "../../../native/net/device-name.ts";
import { leaseAddress, writeAddress } from "../../../native/netlink/devices.ts";
import { NetlinkSocket, protocols } from "../../../native/netlink/socket.ts";
import { raisePriority } from "./priority.ts";

export interface AddressWorkerStart {
  port: MessagePort;
  /** Counts the writes that are done. */
  doneCount: Int32Array;
}

export interface AddressWrite {
  device: DeviceName;
  prefix: Prefix;
  /** The address's lifetime. Undefined removes it. */
  seconds: number | undefined;
}

export interface AddressOutcome extends AddressWrite {
  /** Why the kernel has refused to add the address. */
  failure: string | undefined;
}

const { port, doneCount } = workerData as AddressWorkerStart;
const netlink = new NetlinkSocket(protocols.route);

function attempt({ device, prefix, seconds }: AddressWrite): string | undefined {
  try {
    if (seconds === undefined) writeAddress(netlink, "delete", device, { prefix });
    else leaseAddress(netlink, device, prefix, seconds);
    return undefined;
  } catch (error) {
    if (!(error instanceof KernelError)) throw error;
    return seconds === undefined ? undefined : error.message;
  }
}

raisePriority();
port.on("message", (write: AddressWrite) => {
  port.postMessage({ ...write, failure: attempt(write) } satisfies AddressOutcome);
  Atomics.add(doneCount, 0, 1);
  Atomics.notify(doneCount, 0);
});
