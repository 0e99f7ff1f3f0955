import { distinct } from "../../native/collections/diff.ts";
import { hostOf, type Address } from "../../native/net/address.ts";
import { prefixesOf } from "../../native/net/network.ts";
import type { LocalCluster } from "./local-cluster.ts";
import type { Snapshot } from "./snapshot.ts";

/** Whether peers reach this pod by a Service, as it has no address of its own that they could dial. */
export function needsService({ site, inputs }: Snapshot, local: LocalCluster | undefined): boolean {
  return (
    local !== undefined && !site.multiWan.wans.some(({ enabled, family }) => enabled && family === 4) && inputs.inPod
  );
}

/**
 * The addresses that peers should dial, best first: `advertise` if it is set, the nodes' if a Service is needed, else
 * the WANs'. A WAN that is down stays listed, because a changed list would restart the peers' tunnels.
 */
export function dialAddresses(snapshot: Snapshot, local: LocalCluster | undefined): Address[] {
  const { inputs, site, network } = snapshot;
  if (inputs.settings.advertise.length > 0) return inputs.settings.advertise;
  if (local && needsService(snapshot, local)) return local.nodeAddresses;
  const wans = site.multiWan.wans
    .filter(({ enabled, family }) => enabled && family === 4)
    .sort((one, other) => one.metric - other.metric);
  const devices = [...wans.map(({ device }) => device), ...site.roles.implicitUplinks];
  return distinct(devices.flatMap((device) => prefixesOf(network.devices.get(device), 4).slice(0, 1).map(hostOf)));
}
