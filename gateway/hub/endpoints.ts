// A server publishes its ports and addresses in an annotation too, which its client reads. The spec is not enough: a
// 2022 hub keeps only one port and one address, and without a controller nothing copies them to the client.
import * as z from "zod";
import { isMapping } from "../../native/parsing/conform.ts";
import { dig, digList } from "../../native/parsing/dig.ts";
import * as field from "../../native/parsing/fields.ts";
import { jsonAnnotation, type KubeObject } from "../kube/objects.ts";

export const endpointsAnnotation = "slicegate/endpoints";

const schema = z.object({ ports: z.array(field.port).min(1), addresses: z.array(z.string()) });
export type Endpoints = z.infer<typeof schema>;

/** The node ports in a `localGatewayConfig` or `remoteGatewayConfig`: `nodePorts`, or else the older `nodePort`. */
export function portsIn(end: unknown): unknown[] {
  const plural = digList(end, "nodePorts");
  return plural.length > 0 ? plural : [dig(end, "nodePort")].filter(Boolean);
}

/**
 * The gateway with the ports and addresses from its server's annotation. If the spec names other ports, an admin chose
 * them, and the annotation is ignored.
 */
export function withEndpoints(gateway: KubeObject, server: KubeObject | undefined): KubeObject {
  if (!server) return gateway;
  const key = server === gateway ? "localGatewayConfig" : "remoteGatewayConfig";
  const end = dig(gateway.spec, key);
  const published = schema.safeParse(jsonAnnotation(server, endpointsAnnotation)).data;
  if (!published || !isMapping(end) || !isMapping(gateway.spec)) return gateway;
  const isPlural = digList(end, "nodePorts").length > 0;
  const fits = isPlural
    ? String(portsIn(end)) === String(published.ports)
    : portsIn(end).every((port) => port === published.ports[0]);
  if (!fits) return gateway;
  const addressKey = dig(gateway.spec, "gatewayConnectivityType") === "LoadBalancer" ? "loadBalancerIps" : "nodeIps";
  const addresses =
    server === gateway || published.addresses.length === 0
      ? {}
      : { nodeIp: undefined, [addressKey]: published.addresses };
  return { ...gateway, spec: { ...gateway.spec, [key]: { ...end, nodePorts: published.ports, ...addresses } } };
}
