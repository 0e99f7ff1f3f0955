import { readFileSync, writeFileSync } from "node:fs";
import { distinct } from "../collections/diff.ts";
import { Failure, reasonOf } from "../errors/failure.ts";
import type { Network } from "../net/network.ts";
import { setDeviceOption } from "../netlink/devices.ts";
import type { NetlinkSocket } from "../netlink/socket.ts";
import { isDescriptorShortage } from "../process/descriptors.ts";
import { compare, type Comparison } from "./comparison.ts";
import type { HostSetting } from "./state.ts";

export function settingKey(setting: HostSetting): string {
  return "sysctl" in setting ? setting.sysctl : `net/ipv4/conf/${setting.device}/${setting.option}`;
}

/** As `sysctl` spells it, with dots and slashes swapped. */
export function describeSetting(setting: HostSetting): string {
  return `${settingKey(setting).replace(/[./]/g, (mark) => (mark === "/" ? "." : "/"))}=${setting.value}`;
}

/** Undefined if its device is gone. */
export function readSetting(setting: HostSetting, network: Network): number | undefined {
  if (!("sysctl" in setting)) return network.devices.get(setting.device)?.options[setting.option];
  try {
    return Number(readFileSync(`/proc/sys/${setting.sysctl}`, "utf8"));
  } catch (error) {
    // A shortage must not read as an absent setting, or we would change it without saving its old value.
    if (isDescriptorShortage(error)) throw error;
    return undefined;
  }
}

function writeSetting(socket: NetlinkSocket, setting: HostSetting): void {
  if (!("sysctl" in setting)) return setDeviceOption(socket, setting.device, setting.option, setting.value);
  try {
    writeFileSync(`/proc/sys/${setting.sysctl}`, String(setting.value));
  } catch (error) {
    throw new Failure(
      `set ${describeSetting(setting)}: ${reasonOf(error)}. Run the pod privileged, or set this in an init container`,
    );
  }
}

/** A setting that is already right is not written, so a read-only /proc/sys is fine then. */
export function compareHostSettings(
  socket: NetlinkSocket,
  network: Network,
  wanted: HostSetting[],
  beforeChange: (former: HostSetting) => void | Promise<void>,
): Comparison {
  const desired = distinct(wanted, settingKey).filter(
    (setting) => setting.unless === undefined || setting.unless !== readSetting(setting, network),
  );
  return compare<HostSetting>(
    {
      name: "sysctl",
      key: settingKey,
      describe: describeSetting,
      put: async (setting, held) => {
        if (held) await beforeChange(held);
        writeSetting(socket, setting);
      },
      // Only desired settings are read, so none is ever extra.
      remove: () => undefined,
    },
    desired,
    desired.flatMap((setting) => {
      const value = readSetting(setting, network);
      return value === undefined ? [] : [{ ...setting, value, unless: undefined }];
    }),
  );
}
