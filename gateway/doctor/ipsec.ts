import { charonPackages, findCharon } from "../ipsec/charon.ts";
import { stopRemedy, takenPort } from "../ipsec/ports.ts";
import type { IpsecTunnelStatus } from "../status/types.ts";
import type { DoctorContext } from "./context.ts";
import { findingsOf, listed, type Finding } from "./finding.ts";

function checkTunnel({ object, state, reason = "", peers, connections }: IpsecTunnelStatus): Finding {
  const { ok, warning, error, skipped } = findingsOf("ipsec", object);
  const [cause = "", ...advice] = reason.split(". ");
  const remedy = advice.length > 0 ? `${advice.join(". ")}.` : "Mend the other errors. It is tried again by itself.";
  const down = listed(connections.flatMap(({ name, up }) => (up ? [] : name)));
  switch (state) {
    case "up":
      return ok(`It is up, with ${listed(peers.map(({ identity, wan }) => `${identity}${wan ? ` by ${wan}` : ""}`))}.`);
    case "degraded":
      return error(`Of its connections, ${down} is down: ${cause}.`, remedy);
    case "down":
      return error(`It is down: ${cause}.`, remedy);
    case "waiting":
      return reason ? warning(`The last call failed: ${cause}.`, remedy) : ok("It waits for a call, or for traffic.");
    case "connecting":
      return skipped("It is being set up. Run this again.");
    case "standby":
      return skipped("The active gateway runs it.");
  }
}

async function checkPorts(): Promise<Finding[]> {
  const port = await takenPort();
  const { error } = findingsOf("ipsec");
  return port === undefined ? [] : [error(`Another program has UDP port ${port}.`, `${stopRemedy}.`)];
}

/** Checks each IPsec tunnel, or without a daemon that strongSwan could start. A site with no tunnel has no finding. */
export async function checkIpsec({ status, site, runsHere }: DoctorContext): Promise<Finding[]> {
  const { ok, error } = findingsOf("ipsec");
  if (status?.ipsec) {
    const { running, version = "", limits, tunnels } = status.ipsec;
    // A refused one is among the problems.
    const accepted = tunnels.filter(({ fault }) => fault !== "refused");
    const place = limits ? `in user space: ${limits}` : "in the kernel";
    return [...(running ? [ok(`strongSwan ${version} runs, with ESP ${place}.`)] : []), ...accepted.map(checkTunnel)];
  }
  if (status || !site?.ipsec.tunnels.length) return [];
  const commands = [`apt-get install --no-install-recommends ${charonPackages.join(" ")}`];
  return [
    findCharon() ? ok("strongSwan is installed.") : error("strongSwan is not installed.", "Install it.", commands),
    ...(runsHere ? [] : await checkPorts()),
  ];
}
