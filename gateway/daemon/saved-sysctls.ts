import { combine, type Comparison } from "../../native/converge/comparison.ts";
import { compareHostSettings, readSetting, settingKey } from "../../native/converge/host-settings.ts";
import type { HostSetting } from "../../native/converge/state.ts";
import { isTunnelDeviceName } from "../../native/net/device-name.ts";
import type { Network } from "../../native/net/network.ts";
import type { NetlinkSocket } from "../../native/netlink/socket.ts";
import type { HostMemory } from "../store/memory.ts";
import type { StateFile } from "../store/state-file.ts";

/**
 * Stores the values that sysctls had before we changed them. The puts of its comparisons restore them, in reverse
 * order.
 */
export class SavedSysctls {
  constructor(
    private readonly host: StateFile<HostMemory>,
    private readonly socket: NetlinkSocket,
  ) {}

  private get all(): readonly HostSetting[] {
    return this.host.value.formerSettings;
  }

  remember(previous: HostSetting): void {
    if ("device" in previous && isTunnelDeviceName(previous.device)) return;
    if (!this.all.some((known) => settingKey(known) === settingKey(previous))) this.save([...this.all, previous]);
  }

  compareAll(network: Network): Comparison {
    return this.compare(network, this.all);
  }

  /**
   * Returns the writes that restore the sysctls that are no longer wanted. IPv6 sysctls are not restored: an IPv6 WAN
   * may come and go with its route, and other programs may rely on forwarding by now.
   */
  compareUnwanted(network: Network, wanted: readonly HostSetting[]): Comparison {
    const keys = new Set(wanted.map(settingKey));
    const isUnwanted = (key: string): boolean => !keys.has(key) && !key.startsWith("net/ipv6/");
    return this.compare(
      network,
      this.all.filter((setting) => isUnwanted(settingKey(setting))),
    );
  }

  private compare(network: Network, settings: readonly HostSetting[]): Comparison {
    const present = settings.filter((setting) => readSetting(setting, network) !== undefined);
    return combine(
      ...present.reverse().map((setting) => {
        const comparison = compareHostSettings(this.socket, network, [setting], () => undefined);
        const restore = async (): Promise<void> => {
          for (const put of comparison.puts) await put();
          this.save(this.all.filter((other) => other !== setting));
        };
        return { ...comparison, puts: [restore] };
      }),
    );
  }

  private save(formerSettings: HostSetting[]): void {
    this.host.save({ ...this.host.value, formerSettings });
  }
}
