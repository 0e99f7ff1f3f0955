import type { DeviceName } from "../../../native/net/device-name.ts";
import { setQueueLength } from "../../../native/netlink/devices.ts";
import { NetlinkSocket, protocols } from "../../../native/netlink/socket.ts";
import { ignoringErrno } from "../../../native/sockets/binding.ts";

/** Room for a burst while the engine is off the processor. */
const queuePackets = 2000;

/** Sets the length of a TUN device's queue. A new device's is shorter, and so is one that stock OpenVPN has used. */
export function lengthenQueue(device: DeviceName): void {
  ignoringErrno(() => {
    const socket = new NetlinkSocket(protocols.route);
    try {
      setQueueLength(socket, device, queuePackets);
    } finally {
      socket.close();
    }
  });
}
