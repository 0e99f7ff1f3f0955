// Reads a ServiceExport of either API, with its Service or its pods, as a local export.
import * as z from "zod";
import { distinct } from "../../../native/collections/diff.ts";
import type { Address, Prefix } from "../../../native/net/address.ts";
import { dig, digList, digText } from "../../../native/parsing/dig.ts";
import * as field from "../../../native/parsing/fields.ts";
import { limits } from "../../../native/parsing/limits.ts";
import type { KubeObject } from "../../kube/objects.ts";
import type { Backend, LocalExport } from "../../services/model.ts";
import {
  exportedMetadata,
  portsFromHub,
  servicePort,
  traits,
  type HubPort,
  type ServicePort,
} from "../../services/offer.ts";
import { isWithin, rangeOf, toNumber } from "../../services/ranges.ts";
import { spreadAnnotation, type EndpointFacts, type PodFacts } from "./kinds.ts";

/** Why an export is not valid, or a part of it has no effect. `reason` is for its condition. */
export interface Fault {
  reason: string;
  message: string;
}

/** With `exported`, a fault is only about a part that is left out. */
export interface Reading {
  exported?: LocalExport;
  fault?: Fault;
}

export interface ExportPlace {
  slice: string;
  localSubnet: Prefix | undefined;
}

function refused(reason: string, message: string): Reading {
  return { fault: { reason, message } };
}

function sliceAddressOf(pod: KubeObject | undefined, { localSubnet }: ExportPlace): Address | undefined {
  const { others = [] } = (pod?.data as PodFacts | undefined) ?? {};
  return localSubnet && others.find((address) => isWithin([rangeOf(localSubnet)], toNumber(address)));
}

/** Adds what both kinds of export have, and keeps the backends within the limit, those that are ready first. */
function finish({ metadata }: KubeObject, exported: LocalExport, fault?: Fault): Reading {
  const spread = metadata.annotations?.[spreadAnnotation];
  const all = exported.backends.toSorted(
    (one, other) => Number(other.isReady) - Number(one.isReady) || (one.address < other.address ? -1 : 1),
  );
  const backends = distinct(all, ({ address, ports }) => `${address} ${ports.join()}`).slice(
    0,
    limits.endpointsPerService,
  );
  const remarks = [
    fault?.message,
    all.length > limits.endpointsPerService &&
      `Only ${limits.endpointsPerService} of its endpoints are used. Split the service.`,
    ![undefined, "true", "false"].includes(spread) &&
      `Its annotation ${spreadAnnotation} has no effect. Set it to "true" or "false".`,
  ].filter(Boolean);
  const createdMs = Date.parse(metadata.creationTimestamp ?? "") || undefined;
  return {
    exported: { ...exported, backends, createdMs, spread: spread === "true" || undefined },
    fault: remarks.length > 0 ? { reason: "Valid", message: remarks.join(" ") } : undefined,
  };
}

function portsOf(spec: unknown): ServicePort[] {
  return digList(spec, "ports").flatMap((port) => {
    const given = {
      name: digText(port, "name") ?? "",
      protocol: dig(port, "protocol") ?? "TCP",
      port: dig(port, "port"),
    };
    return (
      servicePort.safeParse({ ...given, appProtocol: dig(port, "appProtocol") }).data ??
      servicePort.safeParse(given).data ??
      []
    );
  });
}

/** Reads a ServiceExport of multicluster.x-k8s.io, which exports the Service of its own name. */
export function readMcsExport(
  object: KubeObject,
  place: ExportPlace,
  service: KubeObject | undefined,
  slices: readonly KubeObject[],
  podNamed: (name: string) => KubeObject | undefined,
): Reading {
  if (!service) return refused("NoService", "There is no Service of this name. Create it, or delete the export.");
  const { spec } = service;
  if (dig(spec, "type") === "ExternalName")
    return refused(
      "InvalidServiceType",
      "A Service of the type ExternalName cannot be exported. Export one that has endpoints.",
    );
  if (digList(spec, "ipFamilies").join() === "IPv6")
    return refused("InvalidServiceType", "A slice is IPv4, and the Service is only IPv6. Give it both families.");
  const ports = portsOf(spec);
  if (ports.length > limits.portsPerService)
    return refused("TooManyPorts", `An exported Service has at most ${limits.portsPerService} ports. Split it.`);
  const [labels, annotations] = ["exportedLabels", "exportedAnnotations"].map((key) => dig(object.spec, key));
  if (![labels, annotations].every((entries) => exportedMetadata.optional().safeParse(entries).success))
    return refused(
      "TooLarge",
      `exportedLabels and exportedAnnotations may each have ${limits.exportedBytes} bytes. Remove some.`,
    );
  const hasAffinity = dig(spec, "sessionAffinity") === "ClientIP";
  const read = traits.safeParse({
    isHeadless: dig(spec, "clusterIP") === "None",
    affinitySeconds: hasAffinity
      ? (dig(spec, "sessionAffinityConfig", "clientIP", "timeoutSeconds") ?? 10_800)
      : undefined,
    internalTrafficPolicy: dig(spec, "internalTrafficPolicy"),
    trafficDistribution: dig(spec, "trafficDistribution"),
    labels,
    annotations,
  }).data;
  if (!read)
    return refused("InvalidServiceType", "The Service has a traffic policy that is not known here. Remove it.");
  const backends = slices.flatMap(({ spec: listed, data }) => {
    const numbers = ports.map(({ name }) =>
      Number(
        dig(
          digList(listed, "ports").find((one) => (digText(one, "name") ?? "") === name),
          "port",
        ) ?? 0,
      ),
    );
    return (data as EndpointFacts[]).map(({ address, hostname, pod, isReady }): Backend => {
      const sliceAddress = pod === undefined ? undefined : sliceAddressOf(podNamed(pod), place);
      const podLabel = sliceAddress && pod !== undefined && field.isDnsLabel(pod) ? pod : undefined;
      return { address, sliceAddress, hostname: hostname ?? podLabel, isReady, ports: numbers };
    });
  });
  return finish(object, { slice: place.slice, ports, traits: read, backends });
}

const selectorSchema = z.object({
  matchLabels: z.record(z.string(), z.string()).default({}),
  matchExpressions: z
    .array(
      z.object({
        key: z.string(),
        operator: z.enum(["In", "NotIn", "Exists", "DoesNotExist"]),
        values: z.array(z.string()).default([]),
      }),
    )
    .default([]),
});

/** Returns a KubeSlice ServiceExport's test of a pod. Undefined if its selector is invalid or empty, and selects none. */
export function selectorOf({ spec }: KubeObject): ((pod: KubeObject) => boolean) | undefined {
  const { matchLabels = {}, matchExpressions = [] } = selectorSchema.safeParse(dig(spec, "selector")).data ?? {};
  const terms = [
    ...Object.entries(matchLabels).map(([key, value]) => ({ key, operator: "In", values: [value] })),
    ...matchExpressions,
  ];
  if (terms.length === 0) return undefined;
  return ({ metadata: { labels = {} } }) =>
    terms.every(({ key, operator, values }) => {
      const value = Object.hasOwn(labels, key) ? labels[key] : undefined;
      const isMet = value !== undefined && (operator.endsWith("In") ? values.includes(value) : true);
      return ["In", "Exists"].includes(operator) ? isMet : !isMet;
    });
}

const kubeSlicePorts = z
  .array(
    z.object({
      name: z.string().optional(),
      containerPort: field.port,
      protocol: servicePort.shape.protocol.default("TCP"),
      servicePort: field.wholeNumber(0, 65535).optional(),
      serviceProtocol: z.string().optional(),
    }),
  )
  .min(1)
  .max(limits.portsPerService / 2);

/** Reads a ServiceExport of networking.kubeslice.io, which selects pods and needs no Service. */
export function readKubeSliceExport(object: KubeObject, place: ExportPlace, pods: Iterable<KubeObject>): Reading {
  const { spec, metadata } = object;
  if (dig(spec, "slice") !== place.slice)
    return refused(
      "NotInSlice",
      `Its namespace is in slice ${place.slice}, and spec.slice names another. Correct that.`,
    );
  if (!field.isDnsLabel(metadata.name))
    return refused("InvalidName", "Its name must be one DNS label, with no dot. Rename it.");
  const selects = selectorOf(object);
  if (!selects)
    return refused(
      "InvalidSelector",
      "spec.selector is empty or invalid, and selects no pod. Give it the pods' labels.",
    );
  const hubPorts = kubeSlicePorts
    .safeParse(dig(spec, "ports"))
    .data?.map(({ containerPort, servicePort: other, ...rest }): HubPort => ({
      ...rest,
      port: containerPort,
      servicePort: other === 0 ? undefined : other,
    }));
  if (!hubPorts)
    return refused(
      "InvalidPorts",
      `spec.ports must have from 1 to ${limits.portsPerService / 2} ports, each with a valid containerPort and protocol. Correct it.`,
    );
  const written = digList(spec, "aliases");
  const aliases = distinct(written.flatMap((text) => field.dnsName.safeParse(text).data ?? [])).slice(
    0,
    limits.aliasesPerService,
  );
  const remarks = [
    aliases.length < written.length &&
      `Only up to ${limits.aliasesPerService} aliases that are distinct DNS names are used. Remove the others.`,
    dig(spec, "ingressEnabled") === true && "ingressEnabled has no effect, as there is no Istio gateway. Turn it off.",
  ].filter(Boolean);
  const { ports, dialled } = portsFromHub(hubPorts);
  const backends = [...pods].filter(selects).flatMap((pod): Backend[] => {
    const { address, isReady, isStateful } = pod.data as PodFacts;
    const sliceAddress = sliceAddressOf(pod, place);
    const { name } = pod.metadata;
    const hostname = (sliceAddress ?? isStateful) && field.isDnsLabel(name) ? name : undefined;
    return address ? [{ address, sliceAddress, hostname, isReady, ports: dialled }] : [];
  });
  const exported = { slice: place.slice, ports, hubPorts, backends, aliases: aliases.length > 0 ? aliases : undefined };
  return finish(object, exported, { reason: "Valid", message: remarks.join(" ") });
}
