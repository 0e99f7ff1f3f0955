// What the filter of a WAN that is over its budget does with the packet.
import { protocolNumbers } from "../../../cnf/match/match.ts";
import { closedDevices, linkPrefixes, upkeepPorts } from "../../../cnf/metering/plan-filter.ts";
import { contains, type Address } from "../../../native/net/address.ts";
import type { DeviceName } from "../../../native/net/device-name.ts";
import type { Explanation } from "../../status/types.ts";
import type { Trace } from "./trace.ts";

/** Returns the final explanation if the packet comes or goes by such a WAN, and may not. */
export function refuseOverBudget(trace: Trace): Explanation | undefined {
  const { site, network, health } = trace.parts;
  const { from, to, source, destination, protocol, destinationPort } = trace.packet;
  const situation = { host: site.host, network, health };
  const isClosed = (device: DeviceName, far: Address): boolean =>
    closedDevices(situation).includes(device) &&
    !linkPrefixes(device, situation).some((prefix) => contains(prefix, far));
  const why = (device: DeviceName): string => `${device} has used up wans.${device}.monthlyMegabytes`;
  if (from && isClosed(from, source))
    return trace.end("dropped", `${why(from)}, so nothing that comes by it is answered.`);
  if (!to || !isClosed(to, destination)) return undefined;
  const isUdp = protocol === protocolNumbers.udp;
  const isUpkeep =
    (destinationPort === upkeepPorts.dns && (isUdp || protocol === protocolNumbers.tcp)) ||
    (destinationPort === upkeepPorts.ntp && isUdp);
  if (from || !isUpkeep) return trace.end("rejected", `${why(to)}, so it is refused.`);
  trace.addStep(`${why(to)}, but this host's own DNS and NTP pass at a low rate.`);
  return undefined;
}
