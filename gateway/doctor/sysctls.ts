import { ipv4Forwarding } from "../../cnf/routing/forwarding.ts";
import { distinct } from "../../native/collections/diff.ts";
import { readSetting, settingKey } from "../../native/converge/host-settings.ts";
import type { HostSetting } from "../../native/converge/state.ts";
import type { Network } from "../../native/net/network.ts";
import { healthOf } from "../daemon/health.ts";
import { planSite } from "../site/plan.ts";
import { nearlyFullConntrack } from "../status/conntrack.ts";
import { kernelOf, type DoctorContext } from "./context.ts";
import { findingsOf, listed, type Finding } from "./finding.ts";
import { whyUnwritable } from "./host.ts";

const { ok, warning, error } = findingsOf("sysctls");

function wantedSettings({ site }: DoctorContext, network: Network): HostSetting[] {
  if (!site) return [ipv4Forwarding];
  const { state, forwarding } = planSite(site, network, healthOf(undefined, network));
  return distinct([...forwarding, ...state.settings], settingKey);
}

/**
 * The name for `sysctl`: with dots, unless a device's name has a dot. Then it keeps its slashes, which `sysctl` takes
 * too.
 */
function nameOf(setting: HostSetting): string {
  const key = settingKey(setting);
  return key.includes(".") ? key : key.replaceAll("/", ".");
}

function assignment(setting: HostSetting): string {
  return `${nameOf(setting)}=${setting.value}`;
}

function checkConnectionTable(network: Network): Finding[] {
  const { count, most } = nearlyFullConntrack(network) ?? {};
  if (!count || !most) return [];
  const message = `The kernel tracks ${count} connections, and drops new ones at ${most}.`;
  return [warning(message, "Raise the limit, on the host:", [`sysctl -w net.netfilter.nf_conntrack_max=${2 * most}`])];
}

/** Checks that the sysctls which the site needs are set or can be, and that the conntrack table has room. */
export function checkSysctls(context: DoctorContext): Finding[] {
  const { network } = kernelOf(context);
  const wanted = wantedSettings(context, network);
  const wrong = wanted.filter(
    (setting) => ![undefined, setting.value, setting.unless].includes(readSetting(setting, network)),
  );
  // Per-device settings are written by netlink, so a read-only /proc/sys does not block them.
  const stuck = wrong.filter((setting) => "sysctl" in setting && whyUnwritable(`/proc/sys/${setting.sysctl}`));
  const fault = (settings: HostSetting[], why: string, remedy: string): Finding => {
    const current = settings.map((setting) => `${nameOf(setting)} is ${readSetting(setting, network) ?? ""}`);
    return error(`${listed(current)}, ${why}.`, remedy, [`sysctl -w ${settings.map(assignment).join(" ")}`]);
  };
  const judge = (): Finding => {
    if (stuck.length > 0)
      return fault(
        stuck,
        "and /proc/sys cannot be written",
        "Run this as root, and in a pod from a privileged init container:",
      );
    if (wrong.length === 0)
      return ok(context.site ? "Forwarding is on, and all else is as the site needs it." : "Forwarding is on.");
    if (!context.status?.ready) return ok(`The daemon can set ${listed(wrong.map(assignment))}.`);
    return fault(
      wrong,
      "though the daemon has set it",
      "Find what changes it, as in /etc/sysctl.d. The daemon sets it again within 30 s, as does:",
    );
  };
  return [judge(), ...checkConnectionTable(network)];
}
