import { ipv4Forwarding } from "../../cnf/routing/forwarding.ts";
import { readSetting, settingKey } from "../../native/converge/host-settings.ts";
import type { HostSetting } from "../../native/converge/state.ts";
import { distinct } from "../../native/values/diff.ts";
import type { Network } from "../../native/values/network.ts";
import { healthOf } from "../site/health.ts";
import { planSite } from "../site/plan.ts";
import { fullConnectionTable } from "../status/conntrack.ts";
import { findingsOf, listed, type Finding } from "./finding.ts";
import { whyUnwritable } from "./host.ts";
import { kernelOf, type Scene } from "./scene.ts";

const { ok, warning, error } = findingsOf("sysctls");

function wantedSettings({ site }: Scene, network: Network): HostSetting[] {
  if (!site) return [ipv4Forwarding];
  const { state, forwarding } = planSite(site, network, healthOf(undefined, network));
  return distinct([...forwarding, ...state.settings], settingKey);
}

/** `sysctl` takes slashes too, and a device's name may have a dot. */
function nameOf(setting: HostSetting): string {
  const key = settingKey(setting);
  return key.includes(".") ? key : key.replaceAll("/", ".");
}

function assignment(setting: HostSetting): string {
  return `${nameOf(setting)}=${setting.value}`;
}

function checkConnectionTable(network: Network): Finding[] {
  const { count, most } = fullConnectionTable(network) ?? {};
  if (!count || !most) return [];
  const message = `The kernel tracks ${count} connections, and drops new ones at ${most}.`;
  return [warning(message, "Raise the limit, on the host:", [`sysctl -w net.netfilter.nf_conntrack_max=${2 * most}`])];
}

export function checkSysctls(scene: Scene): Finding[] {
  const { network } = kernelOf(scene);
  const wanted = wantedSettings(scene, network);
  const wrong = wanted.filter(
    (setting) => ![undefined, setting.value, setting.unless].includes(readSetting(setting, network)),
  );
  // Those of a device go by netlink, which a read-only /proc/sys does not hinder.
  const stuck = wrong.filter((setting) => "sysctl" in setting && whyUnwritable(`/proc/sys/${setting.sysctl}`));
  const fault = (settings: HostSetting[], why: string, remedy: string): Finding => {
    const held = settings.map((setting) => `${nameOf(setting)} is ${readSetting(setting, network) ?? ""}`);
    return error(`${listed(held)}, ${why}.`, remedy, [`sysctl -w ${settings.map(assignment).join(" ")}`]);
  };
  const judge = (): Finding => {
    if (stuck.length > 0)
      return fault(
        stuck,
        "and /proc/sys cannot be written",
        "Run this as root, and in a pod from a privileged init container:",
      );
    if (wrong.length === 0)
      return ok(scene.site ? "Forwarding is on, and all else is as the site needs it." : "Forwarding is on.");
    if (!scene.status?.ready) return ok(`The daemon can set ${listed(wrong.map(assignment))}.`);
    return fault(
      wrong,
      "though the daemon has set it",
      "Find what changes it, as in /etc/sysctl.d. The daemon sets it again within 30 s, as does:",
    );
  };
  return [judge(), ...checkConnectionTable(network)];
}
