// Finds the device behind each name that a policy or a rule uses.
import type { Family } from "../../native/values/address.ts";
import { isTunnelDeviceName, loopback, parseDeviceName, type DeviceName } from "../../native/values/device-name.ts";
import { didYouMean } from "../../native/values/near-miss.ts";
import { problemAt } from "../../native/values/origin.ts";
import type { Problem } from "../../native/values/problem.ts";
import type { InterfaceIntent, MemberIntent, RoutingIntent } from "../intent.ts";
import { deviceNames, type Surroundings } from "./surroundings.ts";

export type PlacedInterface = InterfaceIntent & { device: DeviceName };

export class InterfaceNames {
  /** The mwan3 interfaces that have a device. */
  readonly placed: PlacedInterface[] = [];
  readonly problems: Problem[] = [];
  private readonly devices: Map<string, DeviceName>;

  constructor(
    private readonly intent: RoutingIntent,
    around: Surroundings,
  ) {
    this.devices = deviceNames(around);
    for (const section of intent.interfaces) {
      const { name, family, enabled, origin } = section;
      const inSettings = around.listedWans?.find((wan) => wan.name === name)?.device;
      // OpenWrt's habit: wan6 is the IPv6 side of wan.
      const twin = family === 6 ? name.replace(/_?6$/, "") : name;
      const known =
        inSettings ??
        section.device ??
        this.devices.get(name) ??
        this.devices.get(twin) ??
        intent.interfaces.find((other) => other.name === twin)?.device;
      const device = known ?? (enabled ? parseDeviceName(twin) : undefined);
      if (device && device !== loopback && !isTunnelDeviceName(device)) this.placed.push({ ...section, device });
      const message = `no device or network here is called ${name}. In the settings, give its device this name: wans.<device>.name.`;
      if (enabled && !known) this.problems.push(problemAt("interface-unknown", origin, [], message + this.hint(name)));
    }
  }

  /** Undefined for a name that means nothing, and an empty list for an mwan3 interface that is off and has no device. */
  locate({
    name,
    family,
  }: Pick<MemberIntent, "name" | "family">): { device: DeviceName; family?: Family }[] | undefined {
    const section = this.intent.interfaces.find((candidate) => candidate.name === name);
    if (section)
      return this.placed
        .filter((one) => one.name === name)
        .map((one) => ({ device: one.device, family: family ?? one.family }));
    const device = this.devices.get(name);
    if (device) return device === loopback || isTunnelDeviceName(device) ? undefined : [{ device, family }];
    const dualStack = name.endsWith("_6") ? this.devices.get(name.slice(0, -2)) : undefined;
    return dualStack && [{ device: dualStack, family: 6 }];
  }

  hint(name: string): string {
    return didYouMean(
      name,
      [...this.intent.interfaces.map((section) => section.name), ...this.devices.keys()].filter(
        (other) => other !== name,
      ),
    );
  }
}
