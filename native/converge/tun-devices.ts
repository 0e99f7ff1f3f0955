import { addon } from "../addon/load.ts";
import { diff } from "../collections/diff.ts";
import { errnoOf, KernelError } from "../errors/failure.ts";
import { familyOf, prefixFrom } from "../net/address.ts";
import type { DeviceName } from "../net/device-name.ts";
import { isTunnelDevice, type Device, type DeviceAddress, type Network } from "../net/network.ts";
import { bringUp, createWireGuardDevice, deleteDevice, writeAddress } from "../netlink/devices.ts";
import type { NetlinkSocket } from "../netlink/socket.ts";
import { kernelHasWireGuard } from "../netlink/wireguard.ts";
import { compare, type Comparison } from "./comparison.ts";
import type { TunDevice } from "./state.ts";

/** The queue's length is no part of it. Each engine sets the one that suits it. */
type Shape = Pick<Device, "name" | "isWireGuard" | "mtu" | "up" | "addresses">;

/** wireguard-go gives its device this MTU as it starts. Its engine then puts ours back, so that is no damage. */
const wireGuardGoMtu = 1420;

function describeAddress({ prefix, peer }: DeviceAddress): string {
  return peer ? `${prefix} peer ${peer}` : prefix;
}

function createTun(name: DeviceName): void {
  try {
    addon().createTun(name);
  } catch (error) {
    throw new KernelError(`create ${name} through /dev/net/tun`, errnoOf(error));
  }
}

function put(socket: NetlinkSocket, wanted: Shape, found?: Shape): void {
  const held = found && !found.isWireGuard === !wanted.isWireGuard ? found : undefined;
  if (found && !held) deleteDevice(socket, wanted.name);
  if (!held && wanted.isWireGuard) createWireGuardDevice(socket, wanted.name);
  else if (!held) createTun(wanted.name);
  const { missing, extra } = diff(wanted.addresses, held?.addresses ?? [], describeAddress);
  for (const address of missing) writeAddress(socket, "add", wanted.name, address);
  for (const address of extra) writeAddress(socket, "delete", wanted.name, address);
  bringUp(socket, wanted.name, wanted.mtu);
}

/** We make the devices, not the engine: they keep their routes and queues while it restarts. */
export function compareTunDevices(socket: NetlinkSocket, network: Network, desired: TunDevice[]): Comparison {
  const startingMtus = new Map(desired.flatMap(({ name, kind, mtu }) => (kind === "wireguard" ? [[name, mtu]] : [])));
  const mtuOf = ({ name, isTun, mtu }: Device): number =>
    isTun && mtu === wireGuardGoMtu ? (startingMtus.get(name) ?? mtu) : mtu;
  return compare<Shape>(
    {
      name: "device",
      key: ({ name }) => name,
      describe: ({ name, isWireGuard, up, mtu, addresses }) =>
        [
          name,
          ...(isWireGuard ? ["wireguard"] : []),
          up ? "up" : "down",
          `mtu ${mtu}`,
          ...addresses.map(describeAddress),
        ].join(" "),
      put: (wanted, held) => put(socket, wanted, held),
      remove: ({ name }) => deleteDevice(socket, name),
    },
    desired.map(({ name, kind, mtu, local, peer }) => ({
      name,
      isWireGuard: kind === "wireguard" && kernelHasWireGuard(),
      mtu,
      up: true,
      addresses: [{ prefix: prefixFrom(local), peer }],
    })),
    [...network.devices.values()].filter(isTunnelDevice).map((device) => ({
      ...device,
      mtu: mtuOf(device),
      addresses: device.addresses.filter(({ prefix }) => familyOf(prefix) === 4),
    })),
  );
}
