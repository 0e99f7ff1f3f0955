import type { Problem } from "../../native/errors/problem.ts";
import { familyOf, hostOf, parseAddress, type Address } from "../../native/net/address.ts";
import { isTunnelDeviceName, kernelIpsecDevice, type DeviceName } from "../../native/net/device-name.ts";
import { isNeighbour } from "../../native/net/network.ts";
import { didYouMean } from "../../native/parsing/near-miss.ts";
import { problemAt, type FieldPath, type Origin } from "../../native/parsing/origin.ts";
import {
  absentDevice,
  awaitsVirtual,
  deviceToPeer,
  deviceWithVirtual,
  mayNameTunnel,
  peerInName,
} from "../ipsec/devices.ts";
import { isTunnelDevice } from "../ipsec/flows.ts";
import type { Tunnels } from "../ipsec/model.ts";
import { deviceNames, expectedPrefixes, mainDevice, type DeviceInventory } from "../routing/inventory.ts";
import type { SdewanReader, Spec } from "./reader.ts";

/** Turns what a resource calls a device into that device, and reports the names that mean nothing. */
export class DeviceFinder {
  private readonly names: Map<string, DeviceName>;

  constructor(
    private readonly inventory: DeviceInventory,
    private readonly reader: SdewanReader,
    private readonly ipsec: Tunnels,
  ) {
    this.names = new Map([...deviceNames(inventory)].filter(([, device]) => !isTunnelDeviceName(device)));
    // The policy-based tunnels go by one name, wherever ESP runs.
    const shared = ipsec.tunnels.find(({ isRouteBased }) => !isRouteBased)?.device;
    if (shared) this.names.set(kernelIpsecDevice, shared);
  }

  /**
   * `name` is a network, a device, `#default` for the default route's device, `#ADDRESS` for the one that has it, or
   * `vti_ADDRESS` for that of a route-based IPsec tunnel.
   */
  lookUp(name: string): DeviceName | undefined {
    const address = name.startsWith("#") ? parseAddress(name.slice(1)) : undefined;
    if (address) return deviceWithVirtual(this.ipsec, address) ?? this.holderOf(address);
    const peer = peerInName(name);
    if (peer) return deviceToPeer(this.ipsec, peer) ?? this.names.get(name);
    return name === "#default" ? mainDevice(this.inventory) : this.names.get(name);
  }

  /** Whether the name stands for the device of an IPsec tunnel, which may be down. */
  isIpsec(name: string): boolean {
    return isTunnelDevice(this.lookUp(name), this.ipsec);
  }

  /** As `isIpsec`, but also if the tunnel is refused or missing, or has been given another virtual address. */
  mayBeIpsec(name: string): boolean {
    return this.lookUp(name) ? this.isIpsec(name) : mayNameTunnel(name, this.ipsec);
  }

  /**
   * Whether a route for the Internet by this `#ADDRESS`, which no device has, is a tunnel's. Else it is a WAN's whose
   * address has gone, and to close it would cut off every LAN.
   */
  mayLeadInternetIntoIpsec(via: Address | undefined): boolean {
    const devices = [...this.inventory.network.devices.values()].filter(
      ({ name }) => !isTunnelDevice(name, this.ipsec),
    );
    return this.ipsec.asksVirtualForInternet && !(via && devices.some((device) => isNeighbour(device, via)));
  }

  /** There is no network to look at, as in `check`. */
  get isOffline(): boolean {
    return this.inventory.network.devices.size === 0;
  }

  faultsOf(name: string, origin: Origin, path: FieldPath): Problem[] {
    // Offline, nothing is known of the cluster's own device.
    if ((this.isOffline && (name.startsWith("#") || name === "eth0")) || this.lookUp(name)) return [];
    const message = peerInName(name)
      ? `${name} is the device of a VTI-based IPsec tunnel, and none with that peer is accepted here. Add one, or mend it.`
      : `no device or annotated network here matches ${name}.${this.hintFor(name)}`;
    return [problemAt("reference-unknown", origin, ["spec", ...path], message)];
  }

  /** A name that may be an IPsec tunnel's gives a device that does not exist, so that its routes refuse. */
  find(name: string, { origin }: Spec<unknown>, path: FieldPath): DeviceName | undefined {
    const { problems } = this.reader;
    // The reader has told of it if it looked for a better version of the resource.
    const isNew = ({ object, message }: Problem): boolean =>
      !problems.some((told) => told.object === object && told.message === message);
    problems.push(...this.faultsOf(name, origin, path).filter(isNew));
    const mayBeTunnel = peerInName(name) !== undefined || (/^#[\d:]/.test(name) && awaitsVirtual(this.ipsec));
    return this.lookUp(name) ?? (mayBeTunnel ? absentDevice : undefined);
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

  private hintFor(name: string): string {
    const meansIpsec = name.startsWith("ipsec") || this.ipsec.tunnels.some((tunnel) => tunnel.name === name);
    return meansIpsec
      ? ` The device of the policy-based IPsec tunnels is ${kernelIpsecDevice}, and that of a route-based one vti_ADDRESS.`
      : didYouMean(name, [...this.names.keys()]);
  }

  private holderOf(address: Address): DeviceName | undefined {
    return [...this.names.values()].find((device) =>
      expectedPrefixes(device, this.inventory).map(hostOf).includes(address),
    );
  }
}
