// The kernel's WireGuard. Its devices are made by a pass, and have no process.
import { Failure } from "../../../native/errors/failure.ts";
import type { DeviceName } from "../../../native/net/device-name.ts";
import { isTunnelDevice } from "../../../native/net/network.ts";
import { listDevices } from "../../../native/netlink/devices.ts";
import { NetlinkSocket, protocols } from "../../../native/netlink/socket.ts";
import { readWireGuardPeer } from "../../../native/netlink/wireguard.ts";
import { unconfigure } from "./configuration.ts";
import type { Implementation } from "./implementation.ts";

function leftDevices(): DeviceName[] {
  const socket = new NetlinkSocket(protocols.route);
  try {
    return [...listDevices(socket).values()].flatMap((live) =>
      live.isWireGuard && isTunnelDevice(live) ? live.name : [],
    );
  } finally {
    socket.close();
  }
}

export class KernelWireGuard {
  private socket: NetlinkSocket | undefined;
  private readonly leftovers: Promise<void>[] = [];

  /**
   * A daemon that was killed has left its tunnels running. They end here, as this one may be a standby, or may never
   * accept those keys.
   */
  constructor(onFailure: (message: string) => void) {
    for (const device of leftDevices()) {
      const ended = unconfigure(device).catch((error: unknown) => {
        if (!(error instanceof Failure)) throw error;
        onFailure(`the tunnel that was left on ${device} goes on: ${error.message}`);
      });
      this.leftovers.push(ended);
    }
  }

  on(device: DeviceName): Implementation {
    return {
      open: async () => {
        // Any of them may hold the port.
        await Promise.all(this.leftovers);
        return device;
      },
      readPeer: () =>
        Promise.resolve(readWireGuardPeer((this.socket ??= new NetlinkSocket(protocols.generic)), device)),
      close: () => unconfigure(device),
    };
  }
}
