// Sorts resources by cluster and slice before they are checked, so that a broken one is still somebody's.
import {
  familyOf,
  networkOf,
  parseAddress,
  parsePrefix,
  type Address,
  type Prefix,
} from "../../native/values/address.ts";
import { decode } from "../../native/values/decode.ts";
import { objectName } from "../../native/values/fields.ts";
import { remembered } from "../../native/values/remembered.ts";
import { resourceKey, type Resource } from "../../native/values/resource.ts";
import type { Role } from "../credentials/profile.ts";
import { gatewayOutline, sliceConfigOutline } from "./schemas.ts";

export interface GatewayOutline {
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

export interface ConfigOutline {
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

export const outlineGateway = remembered((resource: Resource): GatewayOutline => {
  const spec = decode(gatewayOutline, resource.body, resource.origin, "warn").value?.spec;
  return {
    resource,
    key: resourceKey(resource),
    // A name that cannot be a cluster's leaves the gateway to its label, so that it is refused and not just ignored.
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

export const outlineConfig = remembered((resource: Resource): ConfigOutline => {
  const spec = decode(sliceConfigOutline, resource.body, resource.origin, "warn").value?.spec;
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

/** The clusters that the resources speak for. */
export function clustersIn(resources: readonly Resource[]): string[] {
  const gateways = ofKind(resources, "WorkerSliceGateway").map(outlineGateway);
  const configs = ofKind(resources, "WorkerSliceConfig").map(outlineConfig);
  return [...new Set([...gateways, ...configs].flatMap(({ cluster }) => cluster ?? []))].sort();
}
