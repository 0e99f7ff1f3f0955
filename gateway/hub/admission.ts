// Fills in what KubeSlice's controller needs of a Cluster before it lets it join a slice.
import { isDeepStrictEqual } from "node:util";
import { distinct } from "../../native/collections/diff.ts";
import { problem, type Problem } from "../../native/errors/problem.ts";
import { networkOf, parseAddress, type Address } from "../../native/net/address.ts";
import { prefixesOf } from "../../native/net/network.ts";
import { dig, digList, digText } from "../../native/parsing/dig.ts";
import { dialAddresses } from "../cluster/addresses.ts";
import type { LocalCluster } from "../cluster/local-cluster.ts";
import type { Snapshot } from "../cluster/snapshot.ts";
import type { KubeObject } from "../kube/objects.ts";
import type { Publisher } from "../kube/publisher.ts";
import { hubKinds, isOfCluster, type HubSource } from "./hub-source.ts";
import { admitsNamespace } from "./namespaces.ts";

/**
 * The addresses that an admin has set, which take priority over detected ones. They are the Cluster's `spec.nodeIPs`.
 * With no Cluster, there is no controller to fill in the gateway's spec, so the addresses there are the admin's.
 */
export function pinnedAddresses(hub: HubSource, gateway: KubeObject): Address[] {
  const cluster = hub.object("cluster", hub.cluster);
  const end = dig(gateway.spec, "localGatewayConfig");
  const written = cluster ? digList(cluster.spec, "nodeIPs") : [...digList(end, "nodeIps"), dig(end, "nodeIp")];
  return distinct(written.flatMap((text) => (typeof text === "string" ? (parseAddress(text) ?? []) : [])));
}

const health = {
  clusterHealthStatus: "Normal",
  componentStatuses: [{ component: "slicegate", componentHealthStatus: "Normal" }],
};

/**
 * The Cluster's `clusterHealth`. It is always `Normal`, whatever the WANs and tunnels do, because the controller adds
 * no other cluster to a slice. It has no heartbeat, because each write makes the controller reconcile all of the
 * cluster's gateways.
 */
function clusterHealthOf({ status }: KubeObject, since: string): object {
  const isUnchanged = Object.entries(health).every(([key, value]) =>
    isDeepStrictEqual(dig(status, "clusterHealth", key), value),
  );
  return {
    ...health,
    lastUpdated: (isUnchanged ? digText(status, "clusterHealth", "lastUpdated") : undefined) ?? since,
  };
}

/**
 * The Cluster's `status.namespaces`, left by upstream's operator, without its stale entries. Undefined if none is
 * stale. Stale entries do harm: the controller gives no slice a namespace that the list has in another slice, and puts
 * those that it has in no slice into the project's default slice.
 */
function keptNamespaces({ status }: KubeObject, hub: HubSource): unknown[] | undefined {
  const current = digList(status, "namespaces");
  if (current.length === 0 || !hub.isSynced) return undefined;
  // Include the slices that other pods of this cluster run.
  const configs = hub.collections.get("own/configs")?.all.filter((one) => isOfCluster("config", one, hub.cluster));
  const kept = current.filter((entry) =>
    configs?.some(
      (config) =>
        digText(config.spec, "sliceName") === dig(entry, "sliceName") &&
        admitsNamespace(config, digText(entry, "name")),
    ),
  );
  return kept.length < current.length ? kept : undefined;
}

/** Writes the Cluster's status. Returns a problem if the controller would have no address to give to peers. */
export function admitCluster(
  snapshot: Snapshot,
  hub: HubSource,
  local: LocalCluster | undefined,
  publisher: Publisher,
): Problem[] {
  const cluster = hub.object("cluster", hub.cluster);
  if (!cluster || cluster.metadata.deletionTimestamp) return [];
  if (dig(cluster.status, "isDeregisterInProgress") === true) return [];
  const addresses = dialAddresses(snapshot, local);
  const current = digList(cluster.status, "nodeIPs");
  if (addresses.length === 0 && current.length === 0 && digList(cluster.spec, "nodeIPs").length === 0) {
    if (local && !local.areNodesSettled) return [];
    const message =
      "No address is known at which peers could dial this cluster, so the controller adds it to no slice. " +
      "Set advertise in the settings, or let the daemon's account list nodes.";
    return [problem("address-unknown", { object: `Cluster/${hub.cluster}`, namespace: hub.namespace }, message)];
  }
  const { inputs, network, site } = snapshot;
  const { api } = hub.collections;
  const clusterDevice = network.defaultRoutes[0]?.device ?? site.roles.wans[0];
  const candidates = [
    inputs.settings.clusterSubnets,
    digList(cluster.status, "cniSubnet"),
    local?.podSubnets ?? [],
    prefixesOf(clusterDevice && network.devices.get(clusterDevice), 4).map(networkOf),
  ];
  // Pods that share a cluster through `onlySlices` would overwrite each other's addresses, so the first ones written
  // stay.
  const isShared = inputs.settings.onlySlices !== undefined;
  const nodeIPs = isShared && current.length > 0 ? current : addresses;
  const status = {
    cniSubnet: candidates.find((list) => list.length > 0),
    nodeIPs: nodeIPs.length > 0 ? nodeIPs : undefined,
    networkPresent: true,
    registrationStatus: "Registered",
    clusterHealth: clusterHealthOf(cluster, publisher.stamp("cluster", cluster.metadata.uid, Infinity)),
    namespaces: keptNamespaces(cluster, hub),
  };
  const kept = publisher.patch(api, hubKinds.cluster, cluster, "/status", { status });

  // Write the spec only on a 2022 hub, which prunes `registrationStatus`. On a newer one, `spec.nodeIP` would pin the
  // address for good.
  if (kept === undefined || dig(kept, "status", "registrationStatus") !== null) return [];
  const spec = {
    nodeIP: (isShared ? digText(cluster.spec, "nodeIP") : undefined) ?? addresses[0],
    // It cannot be changed once it is set.
    networkInterface: digText(cluster.spec, "networkInterface") ?? clusterDevice ?? "eth0",
  };
  publisher.patch(api, hubKinds.cluster, cluster, "", { spec });
  return [];
}
