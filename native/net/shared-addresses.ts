// The addresses that a site's two gateways share, as the planners see them.
import { contains, families, hostOf, lengthOf, prefixFrom, type Address, type Prefix } from "./address.ts";
import type { DeviceName } from "./device-name.ts";
import { prefixesOf, type Device, type DeviceAddress, type Network } from "./network.ts";

export type SharedAddresses = ReadonlyMap<DeviceName, readonly Prefix[]>;

/**
 * The chart gives an address of Nodus's no length. Such a one is planned as part of the subnet that the gateway's own
 * address is in.
 */
function withLengthOf(own: readonly DeviceAddress[], prefix: Prefix): Prefix {
  const address = hostOf(prefix);
  const subnet = prefix === prefixFrom(address) ? own.find((one) => contains(one.prefix, address)) : undefined;
  return subnet ? prefixFrom(address, lengthOf(subnet.prefix)) : prefix;
}

function withShared(device: Device, prefixes: readonly Prefix[]): Device {
  const present = device.addresses.map(({ prefix }) => hostOf(prefix));
  const own = device.addresses.filter(({ prefix }) => !prefixes.map(hostOf).includes(hostOf(prefix)));
  const shared = prefixes.map((prefix): DeviceAddress => ({
    prefix: withLengthOf(own, prefix),
    shared: present.includes(hostOf(prefix)) ? "held" : "absent",
  }));
  return { ...device, addresses: [...shared, ...own] };
}

/** Takes a network as read from the kernel, and lists each shared address on its device, whether or not it is there. */
export function withSharedAddresses(network: Network, shared: SharedAddresses | undefined): Network {
  if (!shared?.size) return network;
  const devices = new Map(network.devices);
  for (const [name, prefixes] of shared) {
    const device = devices.get(name);
    if (device) devices.set(name, withShared(device, prefixes));
  }
  return { ...network, devices };
}

/**
 * For each device and family, the shared address that takes the place of masquerading there. The kernel would choose
 * this host's own address, and the connection would end with this host.
 */
export function sharedSources({ devices }: Network): { device: DeviceName; address: Address }[] {
  return [...devices.values()].flatMap(({ name: device, addresses }) => {
    if (!addresses[0]?.shared) return [];
    const shared = { addresses: addresses.filter((address) => address.shared) };
    return families.flatMap((family) =>
      prefixesOf(shared, family)
        .slice(0, 1)
        .map((prefix) => ({ device, address: hostOf(prefix) })),
    );
  });
}
