// KubeSlice's worker resources, in the spellings of both its 2022 and its 2025 API.
import * as z from "zod";
import { parseTarget } from "../../cnf/tracking/targets.ts";
import * as field from "../../native/parsing/fields.ts";
import { dscpClasses } from "../../tc/profile.ts";
import { gatewayTypes } from "./tunnel-kinds.ts";

const host = field.parsedText("an IP address such as 192.0.2.1, or a host name", parseTarget);

// A new hub's list can briefly hold one empty string, which `optional` lets through.
const addresses = z
  .array(host.optional())
  .default([])
  .transform((list) => list.filter((address) => address !== undefined));

const gatewayEnd = z
  .object({
    clusterName: field.objectName,
    gatewayName: field.objectName,
    gatewaySubnet: field.ipv4Subnet,
    vpnIp: field.ipv4Address,
    nodeIp: addresses,
    nodeIps: addresses,
    loadBalancerIps: addresses,
    nodePort: field.wholeNumber(0, 65535).default(0),
    nodePorts: z.array(field.port).default([]),
  })
  .transform(({ nodeIp, nodeIps, nodePort, nodePorts, ...rest }) => ({
    ...rest,
    nodeIps: [...new Set([...nodeIps, ...nodeIp])],
    ports: [...new Set(nodePorts.length > 0 || nodePort === 0 ? nodePorts : [nodePort])],
  }));

export const gatewaySchema = z.looseObject({
  spec: z.object({
    sliceName: field.objectName,
    gatewayType: z.enum(gatewayTypes).default("OpenVPN"),
    gatewayHostType: z.enum(["Server", "Client"]),
    gatewayConnectivityType: z.enum(["NodePort", "LoadBalancer"]).default("NodePort"),
    gatewayProtocol: z.enum(["UDP", "TCP"]).default("UDP"),
    gatewayNumber: field.unused,
    routeEntireSliceSubnet: z.boolean().default(false),
    gatewayCredentials: z.object({ secretName: field.objectName.optional() }).prefault({}),
    localGatewayConfig: gatewayEnd,
    remoteGatewayConfig: gatewayEnd,
  }),
});

export type GatewaySpec = z.infer<typeof gatewaySchema>["spec"];

const text = z.string().optional();

/** Reads what it can of a gateway that may fail its schema: its slice and cluster, and the subnets to keep closed. */
export const gatewaySummary = z.looseObject({
  spec: z.looseObject({
    sliceName: text,
    gatewayHostType: text,
    gatewayCredentials: z.looseObject({ secretName: text }).optional(),
    localGatewayConfig: z.looseObject({ clusterName: text, gatewaySubnet: text, vpnIp: text }).optional(),
    remoteGatewayConfig: z.looseObject({ clusterName: text, gatewaySubnet: text }).optional(),
  }),
});

// The names are checked one by one later, so that a bad one does not stop the slice.
const namespaceNames = z.array(text).default([]);

const toggle = z.looseObject({ enabled: z.boolean().default(false) }).prefault({});
const istioGateways = z.looseObject({ ingress: toggle, egress: toggle });

export const sliceConfigSchema = z.looseObject({
  spec: z.object({
    sliceName: field.objectName,
    sliceSubnet: field.ipv4Subnet,
    clusterSubnetCIDR: field.ipv4Subnet.optional(),
    ipamClusterOctet: field.wholeNumber(0, 255).optional(),
    // The controller first writes the object without this, and leaves out zero values.
    qosProfileDetails: z
      .object({
        bandwidthCeilingKbps: field.rateKbps.default(0),
        bandwidthGuaranteedKbps: field.rateKbps.default(0),
        priority: field.wholeNumber(0, 2 ** 31 - 1).default(0),
        dscpClass: z.enum(dscpClasses).default("Default"),
        queueType: z.enum(["HTB"]).optional(),
        tcType: z.enum(["BANDWIDTH_CONTROL"]).optional(),
      })
      .prefault({}),
    octet: field.unused,
    sliceType: field.unused,
    sliceIpamType: field.unused,
    sliceGatewayProvider: field.unused,
    namespaceIsolationProfile: z
      .object({
        isolationEnabled: z.boolean().optional(),
        applicationNamespaces: namespaceNames,
        allowedNamespaces: namespaceNames,
      })
      .prefault({}),
    externalGatewayConfig: z
      .looseObject({ ...istioGateways.shape, nsIngress: toggle, vpcServiceAccess: istioGateways.prefault({}) })
      .prefault({}),
    overlayNetworkDeploymentMode: text,
  }),
});

/** A slice that only groups namespaces. It has no subnet and no gateway. */
export const noNetworkSchema = z.looseObject({
  spec: z.looseObject(sliceConfigSchema.shape.spec.pick({ sliceName: true, namespaceIsolationProfile: true }).shape),
});

export const sliceConfigSummary = z.looseObject({
  spec: z.looseObject({ sliceName: text, sliceSubnet: text, overlayNetworkDeploymentMode: text }),
});

export type NamespaceProfile = z.infer<typeof noNetworkSchema>["spec"]["namespaceIsolationProfile"];
