import type { Problem } from "../../native/errors/problem.ts";
import { familyOf, hostOf, parseAddress, type Address } from "../../native/net/address.ts";
import { isTunnelDeviceName, type DeviceName } from "../../native/net/device-name.ts";
import { didYouMean } from "../../native/parsing/near-miss.ts";
import { problemAt, type FieldPath, type Origin } from "../../native/parsing/origin.ts";
import { deviceNames, expectedPrefixes, mainDevice, type DeviceInventory } from "../routing/inventory.ts";
import type { SdewanReader, Spec } from "./reader.ts";

/** Turns what a resource calls a device into that device, and reports the names that mean nothing. */
export class DeviceFinder {
  private readonly names: Map<string, DeviceName>;

  constructor(
    private readonly inventory: DeviceInventory,
    private readonly reader: SdewanReader,
  ) {
    this.names = new Map([...deviceNames(inventory)].filter(([, device]) => !isTunnelDeviceName(device)));
  }

  /** `name` is a network, a device, `#default` for the default route's device, or `#ADDRESS` for the one that has it. */
  lookUp(name: string): DeviceName | undefined {
    const address = name.startsWith("#") ? parseAddress(name.slice(1)) : undefined;
    if (address) return this.holderOf(address);
    return name === "#default" ? mainDevice(this.inventory) : this.names.get(name);
  }

  faultsOf(name: string, origin: Origin, path: FieldPath): Problem[] {
    // With no network to look at, as in `check`, nothing is known of the cluster's own device.
    const isOffline = this.inventory.network.devices.size === 0 && (name.startsWith("#") || name === "eth0");
    if (isOffline || this.lookUp(name)) return [];
    const message = `no device or annotated network here matches ${name}.${didYouMean(name, [...this.names.keys()])}`;
    return [problemAt("reference-unknown", origin, ["spec", ...path], message)];
  }

  find(name: string, { origin }: Spec<unknown>, path: FieldPath): DeviceName | undefined {
    this.reader.problems.push(...this.faultsOf(name, origin, path));
    return this.lookUp(name);
  }

  /** The IPv4 address on the default route's device: in a pod, the pod's own. */
  get mainAddress(): Address | undefined {
    const device = mainDevice(this.inventory);
    return (
      device &&
      expectedPrefixes(device, this.inventory)
        .map(hostOf)
        .find((address) => familyOf(address) === 4)
    );
  }

  private holderOf(address: Address): DeviceName | undefined {
    return [...this.names.values()].find((device) =>
      expectedPrefixes(device, this.inventory).map(hostOf).includes(address),
    );
  }
}
