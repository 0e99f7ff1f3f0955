import type * as z from "zod";
import { refusal, type Outcome, type Problem, type ProblemCode } from "../../native/errors/problem.ts";
import {
  addressAt,
  contains,
  hostOf,
  isPrivate,
  lengthOf,
  networkOf,
  overlaps,
  prefixFrom,
  type Address,
  type Prefix,
} from "../../native/net/address.ts";
import type { DeviceName } from "../../native/net/device-name.ts";
import { decode } from "../../native/parsing/decode.ts";
import { problemAt, type Origin } from "../../native/parsing/origin.ts";
import { readOnce, type Resource } from "../../native/parsing/resource.ts";
import type { QosProfile } from "../../tc/profile.ts";
import type { SliceProfile } from "./namespaces.ts";
import { noNetworkSchema, sliceConfigSchema } from "./schemas.ts";

export interface SliceConfig {
  subnet: Prefix;
  localSubnet?: Prefix;
  qos: QosProfile;
  /** Absent if the slice has no WorkerSliceConfig. */
  profile?: SliceProfile["profile"];
}

/** A network that this host is on, and that is no slice's. */
export interface LocalNetwork {
  /** Undefined for a range of the cluster, behind the default route. */
  device?: DeviceName;
  prefix: Prefix;
  isWan?: boolean;
}

/** KubeSlice admits no subnet of another size. */
export const sliceLength = 16;

/** Guesses a slice's subnet from this cluster's part of it: the /16 around it, or the part itself if that is wider. */
export function guessedSubnet(localSubnet: Prefix): Prefix {
  return networkOf(prefixFrom(hostOf(localSubnet), Math.min(sliceLength, lengthOf(localSubnet))));
}

/**
 * Returns why a slice may not have this subnet: it is not private, or it overlaps one of `networks`. A slice takes over
 * its whole subnet, so the hub must not be able to name a range that is in other use.
 */
export function whySubnetRefused(subnet: Prefix, networks: readonly LocalNetwork[]): string | undefined {
  if (!isPrivate(subnet))
    return `${subnet} is not private. Use a subnet of 10.0.0.0/8, 172.16.0.0/12 or 192.168.0.0/16.`;
  const clash = networks.find(({ prefix }) => overlaps(prefix, subnet));
  if (clash && !clash.device)
    return `${subnet} overlaps ${clash.prefix} of this cluster's own network. Give the slice another subnet.`;
  return (
    clash?.device &&
    `${subnet} overlaps ${clash.prefix} on ${clash.device}. Give the slice another subnet or, ` +
      `if ${clash.device} is the slice's own network, name it in the settings as the slice's interface.`
  );
}

/** Reads only a WorkerSliceConfig's namespaces: for a `no-network` slice, or where another of its fields is refused. */
export function readProfile({ body, origin }: Resource): Required<Outcome<SliceProfile["profile"]>> {
  const { value, problems } = decode(noNetworkSchema, body, origin, "warn");
  return { value: value?.spec.namespaceIsolationProfile ?? "unreadable", problems };
}

/**
 * Returns a problem for each feature that the config asks for, which upstream's operator has and this gateway lacks.
 */
function unsupportedFeatures(spec: z.infer<typeof sliceConfigSchema>["spec"], origin: Origin): Problem[] {
  const { ingress, egress, nsIngress, vpcServiceAccess: vpc } = spec.externalGatewayConfig;
  const problems: Problem[] = [];
  const report = (code: ProblemCode, path: string[], message: string): unknown =>
    problems.push(problemAt(code, origin, ["spec", ...path], message));
  if ([ingress, egress, nsIngress, vpc.ingress, vpc.egress].some(({ enabled }) => enabled)) {
    const message = "no Istio ingress or egress gateway is made. A ServiceExport needs none, so turn it off.";
    report("option-unsupported", ["externalGatewayConfig"], message);
  }
  if (spec.overlayNetworkDeploymentMode?.toLowerCase() === "multi-network") {
    const message = "multi-network has no effect, and the slice runs as single-network. Set that.";
    report("option-unsupported", ["overlayNetworkDeploymentMode"], message);
  }
  return problems;
}

/**
 * Parses a WorkerSliceConfig into its subnets and QoS profile. A guarantee above the ceiling is lowered to it, and
 * reported.
 */
export const readSliceConfig = readOnce(({ body, origin }: Resource): Outcome<SliceConfig> => {
  const { value, problems } = decode(sliceConfigSchema, body, origin, "warn");
  if (!value) return { problems };
  const { sliceSubnet: subnet, clusterSubnetCIDR, ipamClusterOctet: octet, qosProfileDetails: details } = value.spec;
  const { bandwidthCeilingKbps: ceilingKbps, bandwidthGuaranteedKbps: askedKbps, priority, dscpClass } = details;
  const guaranteedKbps = Math.min(askedKbps, ceilingKbps || askedKbps);
  if (guaranteedKbps < askedKbps) {
    const message = `expected at most the ceiling, ${ceilingKbps}, got ${askedKbps}. The ceiling is what is guaranteed. Lower one, or raise the other.`;
    problems.push(
      problemAt("guarantee-above-ceiling", origin, ["spec", "qosProfileDetails", "bandwidthGuaranteedKbps"], message),
    );
  }
  problems.push(...unsupportedFeatures(value.spec, origin));
  const byOctet =
    octet && lengthOf(subnet) === sliceLength ? prefixFrom(addressAt(subnet, octet * 256), 24) : undefined;
  const localSubnet = [clusterSubnetCIDR, byOctet].find((candidate) => candidate && contains(subnet, candidate));
  const qos = { ceilingKbps, guaranteedKbps, priority, dscpClass };
  return { value: { subnet, localSubnet, qos, profile: value.spec.namespaceIsolationProfile }, problems };
});

/**
 * As `readSliceConfig`, but also refuses a subnet that `whySubnetRefused` does, or that fits none of the slice's
 * gateways. `gateways` lists, for each, what the subnet must contain. One bad gateway among good ones does not refuse
 * the slice.
 */
export function checkSliceConfig(
  resource: Resource,
  networks: readonly LocalNetwork[],
  gateways: readonly (Prefix | Address)[][],
): Outcome<SliceConfig> {
  const outcome = readSliceConfig(resource);
  if (!outcome.value) return outcome;
  const { subnet } = outcome.value;
  const firstOutside = gateways.map((needs) => needs.find((need) => !contains(subnet, need)));
  const fitsSomeGateway = firstOutside.includes(undefined);
  const outside = fitsSomeGateway ? undefined : firstOutside[0];
  const reason =
    whySubnetRefused(subnet, networks) ??
    (outside && `${subnet} does not hold ${outside}, which the slice's gateways use. Mend one of the two.`);
  return reason ? refusal(problemAt("subnet-refused", resource.origin, ["spec", "sliceSubnet"], reason)) : outcome;
}
