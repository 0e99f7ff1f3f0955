import { isOwnInterfaceId } from "../net/claim.ts";
import type { Network } from "../net/network.ts";
import { bringUp, deleteDevice, listDevices } from "../netlink/devices.ts";
import type { NetlinkSocket } from "../netlink/socket.ts";
import { createXfrmDevice } from "../netlink/xfrm-devices.ts";
import { compare, type Comparison } from "./comparison.ts";
import type { XfrmDevice } from "./state.ts";

type Shape = XfrmDevice & { up: boolean };

function ownDevices(devices: Network["devices"]): Shape[] {
  return [...devices.values()].flatMap(({ name, mtu, up, interfaceId = 0 }) =>
    isOwnInterfaceId(interfaceId) ? { name, mtu, up, interfaceId } : [],
  );
}

/** No two devices can have one name or one id, so a device of ours that has only one of them goes first. */
function put(socket: NetlinkSocket, { name, interfaceId, mtu }: Shape): void {
  const held = ownDevices(listDevices(socket)).filter((one) => one.name === name || one.interfaceId === interfaceId);
  const isThere = held.some((one) => one.name === name && one.interfaceId === interfaceId);
  if (!isThere) {
    for (const other of held) deleteDevice(socket, other.name);
    createXfrmDevice(socket, name, interfaceId);
  }
  bringUp(socket, name, mtu);
}

function remove(socket: NetlinkSocket, { name, interfaceId }: Shape): void {
  if (listDevices(socket).get(name)?.interfaceId === interfaceId) deleteDevice(socket, name);
}

/** A device is ours by its id, as its name may be one that another program would choose too. */
export function compareXfrmDevices(socket: NetlinkSocket, network: Network, desired: XfrmDevice[]): Comparison {
  return compare<Shape>(
    {
      name: "device",
      key: ({ name }) => name,
      describe: ({ name, up, mtu, interfaceId }) =>
        `${name} ${up ? "up" : "down"} mtu ${mtu} xfrm if_id 0x${interfaceId.toString(16)}`,
      put: (wanted) => put(socket, wanted),
      remove: (held) => remove(socket, held),
    },
    desired.map((device) => ({ ...device, up: true })),
    ownDevices(network.devices),
  );
}
