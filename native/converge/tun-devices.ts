import { addon } from "../addon/load.ts";
import { diff } from "../collections/diff.ts";
import { errnoOf, KernelError } from "../errors/failure.ts";
import { familyOf, prefixFrom } from "../net/address.ts";
import { isTunnelDeviceName, type DeviceName } from "../net/device-name.ts";
import type { Device, DeviceAddress, Network } from "../net/network.ts";
import { bringUp, deleteDevice, writeAddress } from "../netlink/devices.ts";
import type { NetlinkSocket } from "../netlink/socket.ts";
import { compare, type Comparison } from "./comparison.ts";
import type { TunDevice } from "./state.ts";

/** The queue's length is no part of it. Each engine sets the one that suits it. */
type Shape = Pick<Device, "name" | "mtu" | "up" | "addresses">;

function describeAddress({ prefix, peer }: DeviceAddress): string {
  return peer ? `${prefix} peer ${peer}` : prefix;
}

function create(name: DeviceName): void {
  try {
    addon().createTun(name);
  } catch (error) {
    throw new KernelError(`create ${name} through /dev/net/tun`, errnoOf(error));
  }
}

function put(socket: NetlinkSocket, wanted: Shape, held?: Shape): void {
  if (!held) create(wanted.name);
  const { missing, extra } = diff(wanted.addresses, held?.addresses ?? [], describeAddress);
  for (const address of missing) writeAddress(socket, "add", wanted.name, address);
  for (const address of extra) writeAddress(socket, "delete", wanted.name, address);
  bringUp(socket, wanted.name, wanted.mtu);
}

/** We make the devices, not the engine: they keep their routes and queues while it restarts. */
export function compareTunDevices(socket: NetlinkSocket, network: Network, desired: TunDevice[]): Comparison {
  return compare<Shape>(
    {
      name: "device",
      key: ({ name }) => name,
      describe: ({ name, up, mtu, addresses }) =>
        [name, up ? "up" : "down", `mtu ${mtu}`, ...addresses.map(describeAddress)].join(" "),
      put: (wanted, held) => put(socket, wanted, held),
      remove: ({ name }) => deleteDevice(socket, name),
    },
    desired.map(({ name, mtu, local, peer }) => ({
      name,
      mtu,
      up: true,
      addresses: [{ prefix: prefixFrom(local), peer }],
    })),
    [...network.devices.values()]
      .filter(({ name, isTun }) => isTun && isTunnelDeviceName(name))
      .map((device) => ({ ...device, addresses: device.addresses.filter(({ prefix }) => familyOf(prefix) === 4) })),
  );
}
