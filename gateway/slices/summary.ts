// Reads a resource's cluster, slice and subnets before it is checked, so that even an invalid one can be assigned to
// its slice.
import { familyOf, networkOf, parseAddress, parsePrefix, type Address, type Prefix } from "../../native/net/address.ts";
import { decode } from "../../native/parsing/decode.ts";
import { objectName } from "../../native/parsing/fields.ts";
import { readOnce, type Resource } from "../../native/parsing/resource.ts";
import type { Role } from "../credentials/profile.ts";
import { gatewaySummary, sliceConfigSummary } from "./schemas.ts";

export interface GatewaySummary {
  resource: Resource;
  key: string;
  cluster?: string;
  labelledCluster?: string;
  slice: string;
  role?: Role;
  peer?: string;
  secretName: string;
  localSubnet?: Prefix;
  remoteSubnet?: Prefix;
  vpnIp?: Address;
}

export interface ConfigSummary {
  resource: Resource;
  cluster?: string;
  slice: string;
  subnet?: Prefix;
  /** False for a `no-network` slice. */
  hasNetwork: boolean;
}

const labels = { cluster: "worker-cluster", slice: "original-slice-name" } as const;

function subnetIn(text: string | undefined): Prefix | undefined {
  const prefix = parsePrefix(text ?? "");
  return prefix && familyOf(prefix) === 4 ? networkOf(prefix) : undefined;
}

export const summarizeGateway = readOnce((resource: Resource): GatewaySummary => {
  const spec = decode(gatewaySummary, resource.body, resource.origin, "warn").value?.spec;
  return {
    resource,
    key: resource.key,
    // If the name is not a valid one, use the label, so that the gateway is refused with a problem and not just
    // ignored.
    cluster: objectName.safeParse(spec?.localGatewayConfig?.clusterName).data ?? resource.labels[labels.cluster],
    labelledCluster: resource.labels[labels.cluster],
    slice: spec?.sliceName ?? resource.labels[labels.slice] ?? "",
    role: (["Server", "Client"] as const).find((role) => role.toLowerCase() === spec?.gatewayHostType?.toLowerCase()),
    peer: spec?.remoteGatewayConfig?.clusterName,
    secretName: spec?.gatewayCredentials?.secretName ?? resource.name,
    localSubnet: subnetIn(spec?.localGatewayConfig?.gatewaySubnet),
    vpnIp: parseAddress(spec?.localGatewayConfig?.vpnIp ?? ""),
    remoteSubnet: subnetIn(spec?.remoteGatewayConfig?.gatewaySubnet),
  };
});

export const summarizeConfig = readOnce((resource: Resource): ConfigSummary => {
  const spec = decode(sliceConfigSummary, resource.body, resource.origin, "warn").value?.spec;
  const slice = spec?.sliceName ?? resource.labels[labels.slice] ?? "";
  // Upstream names it SLICE-CLUSTER.
  const named = resource.name.startsWith(`${slice}-`) ? resource.name.slice(slice.length + 1) : undefined;
  return {
    resource,
    cluster: resource.labels[labels.cluster] ?? named,
    slice,
    subnet: subnetIn(spec?.sliceSubnet),
    hasNetwork: spec?.overlayNetworkDeploymentMode?.toLowerCase() !== "no-network",
  };
});

export function ofKind(resources: readonly Resource[], kind: string): Resource[] {
  return resources.filter((resource) => resource.kind === kind);
}

/** Returns the names of the clusters that the gateways and slice configs are for, sorted. */
export function clustersIn(resources: readonly Resource[]): string[] {
  const gateways = ofKind(resources, "WorkerSliceGateway").map(summarizeGateway);
  const configs = ofKind(resources, "WorkerSliceConfig").map(summarizeConfig);
  return [...new Set([...gateways, ...configs].flatMap(({ cluster }) => cluster ?? []))].sort();
}
