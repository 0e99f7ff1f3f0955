// Finds the device behind each name that a policy or a rule uses.
import type { Problem } from "../../native/errors/problem.ts";
import type { Family } from "../../native/net/address.ts";
import { isTunnelDeviceName, loopback, parseDeviceName, type DeviceName } from "../../native/net/device-name.ts";
import { didYouMean } from "../../native/parsing/near-miss.ts";
import { problemAt } from "../../native/parsing/origin.ts";
import type { InterfaceIntent, LogicalInterface, MemberIntent, Reference, RoutingIntent } from "../intent.ts";
import { deviceNames, type DeviceInventory } from "./inventory.ts";

export type PlacedInterface = InterfaceIntent & { device: DeviceName };

/** OpenWrt's habit: wan6 and wan_6 are the IPv6 side of wan, and wan_4 is the IPv4 side of a modem. */
function twinOf(name: string, family: Family): string {
  return name.replace(family === 6 ? /_?6$/ : /_4$/, "");
}

export class InterfaceNames {
  /** The mwan3 interfaces that have a device, in the order of their default routes' metrics and then of the file. */
  readonly placed: PlacedInterface[] = [];
  readonly problems: Problem[] = [];
  private readonly devices: Map<string, DeviceName>;
  /** The devices that the settings give a name. */
  private readonly named = new Map<string, DeviceName>();
  /** From a device in the `network` package to the one that the settings put in its place. */
  private readonly replaced = new Map<DeviceName, DeviceName>();

  constructor(
    private readonly intent: RoutingIntent,
    private readonly inventory: DeviceInventory,
  ) {
    this.devices = deviceNames(inventory);
    for (const { name, device } of (inventory.listedWans ?? []).toReversed()) {
      if (name === undefined) continue;
      this.named.set(name, device);
      const inFile = this.logical(name)?.device;
      if (inFile) this.replaced.set(inFile, device);
    }
    for (const section of intent.interfaces) this.place(section);
    // A device ranks by its IPv4 side, as an IPv6 interface seldom has a metric.
    const metrics = new Map(
      this.placed.toSorted((one, other) => other.family - one.family).map(({ device, metric }) => [device, metric]),
    );
    this.placed.sort((one, other) => (metrics.get(one.device) ?? 0) - (metrics.get(other.device) ?? 0));
  }

  /** Undefined for a name that means nothing, and an empty list for an mwan3 interface that is off and has no device. */
  locate({
    name,
    family,
  }: Pick<MemberIntent, "name" | "family">): { device: DeviceName; family?: Family }[] | undefined {
    const section = this.intent.interfaces.find((candidate) => candidate.name === name);
    if (section)
      return this.placed
        .filter((one) => one.name === name && (one.enabled || !this.enabledBeside(one)))
        .map((one) => ({ device: one.device, family: family ?? one.family }));
    const device = this.devices.get(name);
    if (device) return device === loopback || isTunnelDeviceName(device) ? undefined : [{ device, family }];
    const dualStack = name.endsWith("_6") ? this.devices.get(name.slice(0, -2)) : undefined;
    return dualStack && [{ device: dualStack, family: 6 }];
  }

  /**
   * The devices that a rule's source interface stands for. Unlike a member, it may be any interface of the `network`
   * package. `lans` are for the name `lan`, which OpenWrt always has.
   */
  locateSource({ name, origin, path }: Reference, lans: DeviceName[]): DeviceName[] | undefined {
    const logical = this.logical(name) ?? this.logical(name.replace(/_[46]$/, ""));
    if (logical?.isDisabled) return [];
    const inFile = this.named.get(name) ?? (logical && this.deviceIn(logical));
    if (inFile && this.devices.has(inFile)) return [inFile];
    const placed = this.placed.find((one) => one.name === name);
    const found = placed ? [placed.device] : this.locate({ name })?.map(({ device }) => device);
    if (found) return found;
    if (name === "lan" && (lans.length > 0 || !inFile)) return lans;
    // `check` sees no devices.
    if (inFile && this.inventory.network.devices.size > 0) {
      const message = `the network package puts ${name} on ${inFile}, and there is no such device. The rule is used as soon as it appears.`;
      this.problems.push(problemAt("device-missing", origin, path, message));
    }
    return inFile && [inFile];
  }

  /** The devices under the mwan3 interfaces' own. They face the provider too. */
  get lowerDevices(): DeviceName[] {
    return this.placed.flatMap(
      ({ name, family, logicalName }) =>
        (this.logical(logicalName) ?? this.logical(twinOf(name, family)))?.lowerDevices ?? [],
    );
  }

  hint(name: string): string {
    const { interfaces, logicalInterfaces } = this.intent;
    const logical = logicalInterfaces.get(name);
    if (logical && !logical.device) return ` In the network package, ${logical.doubt ?? "it has no device"}.`;
    const known = [...interfaces.map((section) => section.name), ...this.devices.keys(), ...logicalInterfaces.keys()];
    return didYouMean(
      name,
      known.filter((other) => other !== name),
    );
  }

  private logical(name: string | undefined): LogicalInterface | undefined {
    return name === undefined ? undefined : this.intent.logicalInterfaces.get(name);
  }

  private deviceIn({ owner, device }: LogicalInterface): DeviceName | undefined {
    return this.named.get(owner) ?? (device ? (this.replaced.get(device) ?? device) : this.devices.get(owner));
  }

  private deviceOf(name: string, logical: LogicalInterface | undefined): DeviceName | undefined {
    const known = this.named.get(name) ?? (logical && this.deviceIn(logical)) ?? this.devices.get(name);
    return known ?? (logical?.isSoleModem && logical.guess ? this.devices.get(logical.guess) : undefined);
  }

  private enabledBeside({ device, family }: Pick<PlacedInterface, "device" | "family">): PlacedInterface | undefined {
    return this.placed.find((other) => other.enabled && other.device === device && other.family === family);
  }

  private place(section: InterfaceIntent): void {
    const { name, family, enabled, origin } = section;
    const twin = twinOf(name, family);
    const logical = this.logical(section.logicalName) ?? this.logical(twin);
    const known = this.deviceOf(name, this.logical(section.logicalName)) ?? this.deviceOf(twin, this.logical(twin));
    const device = known ?? (enabled ? (logical?.guess ?? parseDeviceName(twin)) : undefined);
    if (enabled && !known) {
      const guess = logical?.guess ? ` Until then, ${logical.guess} is tried.` : "";
      const message = `no device or network here is called ${name}. In the settings, give its device this name: wans.<device>.name.`;
      this.problems.push(problemAt("interface-unknown", origin, [], message + guess + this.hint(name)));
    }
    if (!device || device === loopback || isTunnelDeviceName(device)) return;
    const first = enabled && this.enabledBeside({ device, family });
    if (first) {
      const message = `${first.name} is on ${device} too, and a device is one WAN in each family. This interface's members use ${first.name}, and its other options have no effect. Give it a device of its own, such as a macvlan.`;
      this.problems.push(problemAt("option-unsupported", origin, [], message));
    }
    this.placed.push({ ...section, device });
  }
}
